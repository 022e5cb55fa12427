//! What a test needs to run one of our programs on this machine.

use std::{
    env,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};

/// One of our programs, built with the same profile as the running test or benchmark.
pub fn program(name: &str) -> Result<PathBuf> {
    let running = env::current_exe()?;
    let folder = running.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
    let program = folder.context("this program is in no folder")?.join(name);
    ensure!(program.exists(), "{} is missing. Run this through make", program.display());
    Ok(program)
}

/// Free TCP ports that nothing will take meanwhile.
///
/// They lie below the range of outgoing connections, and this process keeps the UDP port of each number, which
/// tells other tests to pass it over.
pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let reserve = |port: &u16| {
        let address = (Ipv4Addr::LOCALHOST, *port);
        UdpSocket::bind(address)
            .and_then(|held| TcpListener::bind(address).map(|_| std::mem::forget(held)))
            .is_ok()
    };
    let ports: Vec<_> = (20_000..32_000).filter(reserve).take(N).collect();
    ports.try_into().ok().context("no port is free")
}
