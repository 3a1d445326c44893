//! A stand-in for Linux's RDMA modules, above a software card. `qedr run` is its command line.
//!
//! ```no_run
//! use qedr_stand_in::{Settings, StandIn};
//!
//! let stand_in = StandIn::start(&Settings::default())?;
//! stand_in.command("ibv_devinfo".as_ref()).status()?;
//! stand_in.finish()?;
//! # anyhow::Ok(())
//! ```
//!
//! Each module builds only on those below it:
//!
//! | Module | Its job |
//! |---|---|
//! | `stage` | The files and variables by which a program finds the card |
//! | `server` | Takes a program's calls, and passes each to its device node |
//! | `uverbs`, `ucma` | The commands of one device node each: `uverbs0` and `rdma_cm` |
//! | `engine`, `scheduling` | The lock on the kernel, and the thread that keeps the card moving |
//! | `kernel` | What the programs share: the card, its objects and their events, and the connection manager |
//! | `card`, `caller` | The model's memory, doorbells and network; the process that is calling |

#[macro_use]
mod report;

mod caller;
mod card;
mod engine;
mod errno;
mod kernel;
pub mod libraries;
mod scheduling;
mod server;
mod stage;
mod ucma;
mod uverbs;

use std::ffi::OsStr;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use qedr_model::{Counters, Faults};
pub use qedr_preload_wire::Provider;

use card::Port;
use engine::Engine;
use kernel::Kernel;
pub use kernel::Service;
use stage::Stage;

/// What is fixed when a [`StandIn`] starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The libibverbs provider that must serve the device. Default: ours.
    pub provider: Provider,
    /// The card's address. Default: a loopback address of its own.
    pub address: Option<IpAddr>,
    /// A file for a capture of the card's packets.
    pub capture: Option<PathBuf>,
    /// How the card misbehaves.
    pub faults: Faults,
    /// The buffer size to ask for on each UDP socket. Default: 4 MiB.
    pub socket_buffer: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            provider: Provider::Rust,
            address: None,
            capture: None,
            faults: Faults::default(),
            socket_buffer: 4 << 20,
        }
    }
}

/// One host with one card. Dropping it removes its files, and its threads last until the process
/// ends.
pub struct StandIn {
    engine: Arc<Engine>,
    stage: Stage,
}

impl StandIn {
    /// Makes the card, and starts to serve it.
    pub fn start(settings: &Settings) -> Result<Self> {
        let mut port = Port::open(settings.address, settings.socket_buffer)?;
        let (stage, listener) = Stage::new(&port, settings.provider)?;
        if let Some(path) = &settings.capture {
            port.start_capture(path)?;
        }
        let kernel = Kernel::new(port, settings.provider, &settings.faults)?;
        let engine = Arc::new(Engine::new(kernel)?);
        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        let (kernel, card) = (engine.clone(), engine.clone());
        thread("qedr-kernel").spawn(move || server::serve(&kernel, &listener))?;
        thread("qedr-card").spawn(move || card.run())?;
        Ok(Self { engine, stage })
    }

    /// A command whose process, and every process that it starts, has the card.
    pub fn command(&self, program: &OsStr) -> Command {
        self.stage.command(program)
    }

    /// Who has served the device so far.
    pub fn service(&self) -> Service {
        self.engine.lock().service()
    }

    /// What the card has counted so far.
    pub fn counters(&self) -> Counters {
        self.engine.lock().counters().clone()
    }

    /// What the connection manager has counted so far, and what programs hold of it now. There is
    /// nothing until it has been used.
    pub fn connection_counters(&self) -> Vec<(&'static str, u64)> {
        self.engine.lock().release_closed_files();
        self.engine.step_if_due();
        self.engine.lock().connection_counters()
    }

    /// Ends the connections, sends what is still owed to peers, and completes the capture.
    pub fn finish(&self) -> Result<()> {
        self.engine.lock().finish()
    }
}
