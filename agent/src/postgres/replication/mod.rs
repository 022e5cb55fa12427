//! Streaming between instances and from a source, and the changes of role that go with it.

pub mod auth_proxy;
pub mod file_transfer;
pub mod handover;
pub mod logical_slots;
pub mod primary;
pub mod slots;
pub mod source;
pub mod source_wal;
pub mod standby;
pub mod subscriptions;
pub mod topology;
pub mod upstream;
