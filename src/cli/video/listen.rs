//! The service's HTTP socket, which follows `listen` from one reload to the next.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::config::Config;
use crate::service::Service;

pub(super) struct HttpPort {
    runtime: &'static Runtime,
    service: Arc<Service>,
    serving: Option<ServingSocket>,
    bound: Option<BoundSocket>,
}

struct ServingSocket {
    address: SocketAddr,
    task: JoinHandle<()>,
}

struct BoundSocket {
    address: SocketAddr,
    listener: TcpListener,
}

impl HttpPort {
    pub fn new(runtime: &'static Runtime, service: Arc<Service>) -> Self {
        Self { runtime, service, serving: None, bound: None }
    }

    /// Takes the address that `config` names. After an error, the old one is kept.
    /// Nothing is answered there until [`Self::serve`], because the token for it is not yet in force.
    pub fn bind(&mut self, config: &Config) -> anyhow::Result<()> {
        let address = config.http.listen();
        let old = self.serving.as_ref().map(|socket| socket.address);
        if old == Some(address) {
            return Ok(());
        }
        let mut outcome = self.take(address);
        // The old socket itself may hold the port, and only closing it tells.
        if let Some(old) = old.filter(|old| old.port() == address.port())
            && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
        {
            self.close();
            outcome = self.take(address);
            if outcome.is_err()
                && let Err(error) = self.take(old)
            {
                tracing::error!("no HTTP: cannot listen on {old} again: {error}");
            }
        }
        match outcome {
            Err(error) if config.http.listen.is_none() => {
                tracing::warn!("no HTTP: cannot listen on {address}: {error}; set `listen` in [http]");
            }
            outcome => outcome.with_context(|| format!("cannot listen on {address}; change `listen` in [http]"))?,
        }
        // A socket that is open to the network must not outlast its token.
        if !config.http.has_long_token() && old.is_some_and(|old| !old.ip().is_loopback()) {
            self.close();
            self.bound.take_if(|socket| Some(socket.address) == old);
        }
        Ok(())
    }

    /// Answers on the socket that [`Self::bind`] took, if any, in place of the old one.
    pub fn serve(&mut self) {
        let Some(BoundSocket { address, listener }) = self.bound.take() else { return };
        self.close();
        tracing::info!("listening on http://{}", listener.local_addr().unwrap_or(address));
        let task = self.runtime.spawn(crate::web::serve(listener, self.service.clone()));
        self.serving = Some(ServingSocket { address, task });
    }

    fn take(&mut self, address: SocketAddr) -> std::io::Result<()> {
        let listener = self.runtime.block_on(TcpListener::bind(address))?;
        self.bound = Some(BoundSocket { address, listener });
        Ok(())
    }

    /// Returns once the port is free.
    fn close(&mut self) {
        if let Some(socket) = self.serving.take() {
            socket.task.abort();
            let _ = self.runtime.block_on(socket.task);
        }
    }
}
