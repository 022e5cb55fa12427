//! Reads a request's body within the limits of size, memory and time.

use axum::body::Body;
use axum::http::{Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body as _, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::Limits;

/// An ordinary review is smaller, and is served however many large ones are in flight.
const SMALL: usize = 128 << 10;

/// The request with its body in memory, and its share of `buffer`, to hold until it is answered.
pub async fn read(
    request: Request<Incoming>,
    limits: Limits,
    buffer: &Semaphore,
) -> Result<(Request<Body>, SemaphorePermit<'_>), (StatusCode, String)> {
    let too_large =
        || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {} bytes\n", limits.body_bytes));
    let (head, body) = request.into_parts();
    let announced = body.size_hint().exact().map_or(Ok(limits.body_bytes), usize::try_from);
    let size = announced.ok().filter(|size| *size <= limits.body_bytes).ok_or_else(too_large)?;
    let share = if size <= SMALL { 0 } else { size.try_into().unwrap_or(u32::MAX) };
    let held = buffer.try_acquire_many(share).map_err(|_| {
        (StatusCode::TOO_MANY_REQUESTS, "too many large bodies are in flight. Try again.\n".to_owned())
    })?;
    match timeout(limits.slow_client, Limited::new(body, size).collect()).await {
        Ok(Ok(body)) => Ok((Request::from_parts(head, body.to_bytes().into()), held)),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, format!("cannot read the body: {error}\n"))),
        Err(_) => {
            Err((StatusCode::REQUEST_TIMEOUT, format!("the body took over {:?}\n", limits.slow_client)))
        }
    }
}
