//! Counts requests to the API server, below all of the operator's code.

use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{Request, Response};
use tower::Service;

use super::METRICS;

pub struct Counted<S>(pub S);

impl<S, In, Out> Service<Request<In>> for Counted<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let method = request.method().clone();
        #[cfg(feature = "crash-test")]
        let uri = request.uri().clone();
        let reply = self.0.call(request);
        Box::pin(async move {
            let reply = reply.await;
            let code = reply.as_ref().map_or("none".to_owned(), |reply| reply.status().as_str().to_owned());
            METRICS.requests.get_or_create(&[("method", method.to_string()), ("code", code)]).inc();
            #[cfg(feature = "crash-test")]
            if reply.as_ref().is_ok_and(|reply| reply.status().is_success()) {
                crate::crash::count(&method, &uri);
            }
            reply
        })
    }
}
