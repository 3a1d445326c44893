//! What the two-host examples share: their options, and the TCP connection that introduces them.

use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context as _, Result};
use qedr_os_linux::{Context, Device, Route};

/// How long a silent peer is waited for.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Link {
    /// The RDMA device [default: the first]
    #[arg(short, long)]
    device: Option<String>,
    /// The index of the local GID [default: the most routable]
    #[arg(short, long)]
    gid_index: Option<u8>,
    /// The TCP port
    #[arg(short, long, default_value_t = 18515)]
    port: u16,
    /// The address that a server listens on
    #[arg(short, long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    listen: IpAddr,
    /// The server to connect to. Without one, this is the server
    server: Option<String>,
}

impl Link {
    pub fn is_server(&self) -> bool {
        self.server.is_none()
    }

    pub fn open(&self) -> Result<(Context, Route)> {
        let context = Device::find(self.device.as_deref())?.open()?;
        let route = context.route(self.gid_index)?;
        Ok((context, route))
    }

    pub fn meet(&self) -> Result<TcpStream> {
        let Self { listen, port, .. } = *self;
        let stream = match &self.server {
            Some(server) => TcpStream::connect((server.as_str(), port))
                .with_context(|| format!("cannot connect to {server} port {port}"))?,
            None => TcpListener::bind((listen, port))
                .and_then(|listener| Ok(listener.accept()?.0))
                .with_context(|| format!("cannot listen on {listen} port {port}"))?,
        };
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    }
}
