//! Finds the cause in a client's error, and leaves out its timings and request ids.

use std::{
    error::Error as StdError,
    io::{self, ErrorKind},
    iter,
};

use object_store::client::{HttpError, HttpErrorKind};

use crate::Error;

const NO_SPACE: &str = "no space left on device";

type Cause<'a> = &'a (dyn StdError + 'static);

pub fn request(place: &str, object: &str, error: &object_store::Error) -> Error {
    let root = causes(error).last().unwrap_or(error);
    if let Some(http) = causes(error).find_map(|cause| cause.downcast_ref::<HttpError>()) {
        return transport(place, http.kind(), &root.to_string());
    }
    if let Some(answer) = ErrorResponse::within(&root.to_string()) {
        return answer.explain(place, object);
    }
    match (error, root.downcast_ref::<io::Error>()) {
        (object_store::Error::NotFound { .. }, _) => Error::Missing { object: object.to_owned() },
        (_, Some(error)) => disk(place, error),
        _ => Error::Failed { place: place.to_owned(), cause: root.to_string(), advice: "Check its settings" },
    }
}

pub fn disk(place: &str, error: &io::Error) -> Error {
    let (place, cause) = (place.to_owned(), error.to_string());
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::Full { place, answer: cause },
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Error::Failed { place, cause, advice: "Let the database's user read and write there" }
        }
        _ => Error::Failed { place, cause, advice: "Check the volume" },
    }
}

pub fn silence(place: &str) -> Error {
    Error::Unreachable { place: place.to_owned(), cause: "it does not answer".to_owned() }
}

/// Whether a server lacks conditional writes, or a file system lacks hard links.
pub fn cannot_create_only(error: &object_store::Error) -> bool {
    let root = causes(error).last().unwrap_or(error);
    match root.downcast_ref::<io::Error>() {
        Some(error) => matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied),
        None => ErrorResponse::within(&root.to_string())
            .is_some_and(|answer| answer.status == 501 || answer.code == Some("NotImplemented")),
    }
}

fn causes(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    iter::successors(Some(error), |&error| error.source())
}

fn transport(place: &str, kind: HttpErrorKind, root: &str) -> Error {
    if let Some((_, detail)) = root.split_once("invalid peer certificate: ") {
        // What follows may hold the present time.
        let cause = detail.split([':', ';']).next().unwrap_or(detail).to_owned();
        return Error::Untrusted { place: place.to_owned(), cause };
    }
    let cause = match kind {
        HttpErrorKind::Timeout => return silence(place),
        HttpErrorKind::Connect => root,
        _ => "the connection was lost",
    };
    Error::Unreachable { place: place.to_owned(), cause: cause.to_owned() }
}

/// A server's refusal. The client keeps its type private, so it is read from the text.
struct ErrorResponse<'a> {
    status: u16,
    code: Option<&'a str>,
    /// MinIO gives it as the cause of an internal error.
    has_no_space: bool,
}

impl<'a> ErrorResponse<'a> {
    fn within(text: &'a str) -> Option<Self> {
        let status = match text.strip_prefix("Server returned non-2xx status code: ") {
            Some(rest) => rest.get(..3)?.parse().ok()?,
            None if text.starts_with("Server returned error response") => 500,
            None if text.starts_with("Received redirect without LOCATION") => 301,
            None => return None,
        };
        let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
        Some(Self { status, code: code.map(|(code, _)| code), has_no_space: text.contains(NO_SPACE) })
    }

    fn explain(&self, place: &str, object: &str) -> Error {
        let place = place.to_owned();
        let answer = self.code.map_or_else(|| format!("HTTP {}", self.status), str::to_owned);
        let is_full = ["Quota", "StorageFull", "Insufficient"].iter().any(|word| answer.contains(word));
        let advice = match (self.status, answer.as_str()) {
            _ if self.has_no_space => return Error::Full { place, answer: NO_SPACE.to_owned() },
            (status, _) if is_full || status == 507 => return Error::Full { place, answer },
            (_, "NoSuchBucket" | "ContainerNotFound") => return Error::NoBucket { place },
            (_, "RequestTimeTooSkewed") => "Correct the clock of this node, or of the server",
            (_, "NoSuchUpload") => "Something removed the unfinished upload",
            // Alibaba's and Tencent's.
            (_, "SecondLevelDomainForbidden" | "PathStyleDomainForbidden") => {
                "Set its addressing to VirtualHosted"
            }
            (301 | 307, _) | (_, "AuthorizationHeaderMalformed") => "Check the region",
            (401 | 403, _) | (_, "ExpiredToken" | "InvalidToken") => {
                return Error::Credentials { place, answer };
            }
            (404, _) => return Error::Missing { object: object.to_owned() },
            (408 | 429 | 500 | 502..=504 | 520..=530, _) | (_, "RequestTimeout" | "IncompleteBody") => {
                return Error::Busy { place, answer };
            }
            _ => "Check the endpoint, and the server's log",
        };
        Error::Failed { place, cause: format!("it answered {answer}"), advice }
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_common::reason::Reason;

    use super::*;

    fn explained(source: impl Into<Box<dyn StdError + Send + Sync>>) -> Error {
        request(
            "the bucket b",
            "a/wal/x",
            &object_store::Error::Generic { store: "S3", source: source.into() },
        )
    }

    fn answered(status: &str, code: &str, request_id: u32) -> Error {
        explained(format!(
            "Server returned non-2xx status code: {status}: <Error><Code>{code}</Code>\
             <RequestId>{request_id}</RequestId></Error>"
        ))
    }

    #[test]
    fn each_refusal_has_its_reason_and_the_same_words_every_time() {
        for (status, code, reason) in [
            ("403 Forbidden", "SignatureDoesNotMatch", Reason::CredentialsRefused),
            ("403 Forbidden", "QuotaExceeded", Reason::RepositoryFull),
            ("403 Forbidden", "RequestTimeTooSkewed", Reason::RepositoryFailed),
            ("400 Bad Request", "XMinioAdminBucketQuotaExceeded", Reason::RepositoryFull),
            ("507 Insufficient Storage", "XMinioStorageFull", Reason::RepositoryFull),
            ("404 Not Found", "NoSuchBucket", Reason::BucketMissing),
            ("404 Not Found", "NoSuchKey", Reason::ObjectMissing),
            ("404 Not Found", "NoSuchUpload", Reason::RepositoryFailed),
            ("500 Internal Server Error", "InternalError", Reason::RepositoryFailed),
        ] {
            assert_eq!(answered(status, code, 1).reason(), reason, "{code}");
            assert_eq!(answered(status, code, 1), answered(status, code, 2));
        }
    }

    #[test]
    fn a_disk_or_a_quota_that_is_used_up_is_full() {
        for kind in [ErrorKind::StorageFull, ErrorKind::QuotaExceeded] {
            assert_eq!(explained(io::Error::from(kind)).reason(), Reason::RepositoryFull);
        }
        let minio = "Server returned non-2xx status code: 500 Internal Server Error: <Code>InternalError</Code>\
                     <Message>We encountered an internal error: cause(no space left on device)</Message>";
        assert_eq!(explained(minio).reason(), Reason::RepositoryFull);
    }

    #[test]
    fn an_expired_certificate_is_named_without_the_present_time() {
        let cause = io::Error::other("invalid peer certificate: certificate expired: verification time 17");
        assert_eq!(
            explained(HttpError::new(HttpErrorKind::Connect, cause)),
            Error::Untrusted { place: "the bucket b".into(), cause: "certificate expired".into() }
        );
    }
}
