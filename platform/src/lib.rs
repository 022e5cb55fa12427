//! The I/O that several pgkeel programs share.

pub mod client;
pub mod logging;
pub mod metrics;
pub mod random;
pub mod signal;
pub mod tls;

pub use pgkeel_pki as pki;

/// What every program does first: sets up logs and installs the crypto provider.
pub fn init() {
    logging::init();
    tls::install_provider();
}
