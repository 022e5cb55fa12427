//! The I/O and cryptography that several pgkeel binaries share.

pub mod client;
pub mod logging;
pub mod metrics;
pub mod random;
pub mod scram;
pub mod signal;
pub mod tls;

/// What every binary does first: sets up logs and installs the crypto provider.
pub fn init() {
    logging::init();
    tls::install_provider();
}
