//! What the tool and the card say to each other, and the tool's end of the conversation.
//!
//! The card speaks first, with a line that names its build. The rest is JSON Lines, whose shape
//! only equal builds need agree on.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ferrule_capture::Packet;
use ferrule_kernel::{NodeName, NodeSpec};
use ferrule_protocol::packet;
use ferrule_transport::{FindingKind, Impairment};
use serde::{Deserialize, Serialize};

use crate::{Folder, FolderError};

/// How long a card may take to greet the tool.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Makes this connection a run's: it gets the findings, and perhaps the trace, of its programs.
    StartRun(Wishes),
    /// The card sends what is left for the run, then [`Notice::Finished`], and hangs up.
    FinishRun,
    /// Makes a node if it is new, and gives it addresses.
    JoinNode(NodeSpec),
    Status {
        json: bool,
    },
    Inject(Target, Injection),
    /// Gives the run a card for a virtual machine, until it finishes.
    Plug(Plug),
    /// Comes with the listening socket for that card's VMM. The card answers only if it fails.
    Listen,
}

/// What `ferrule pci` wants for its guest.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plug {
    pub node: Option<NodeName>,
    pub subnet_manager: bool,
}

/// What a run wants for its programs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wishes {
    pub trace: bool,
    /// The packets that they send, and those that are sent to them.
    pub capture: bool,
    /// The checks that only lead to warnings.
    pub checks: bool,
    /// It also stands for the programs that no run has started.
    pub hosts: bool,
    pub conditions: Conditions,
}

/// How the card and the network treat a run's programs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Conditions {
    pub late: bool,
    pub memlock: bool,
    pub seed: u64,
    pub impairments: Vec<Impairment>,
}

/// Where a fault goes: the fabric, a node, the path from it to a `peer`, or one of its QPs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Target {
    pub node: Option<String>,
    pub peer: Option<String>,
    pub qp: Option<u32>,
}

/// A fault on demand.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Injection {
    Port { number: u8, up: bool },
    FailQp,
    Impair(Impairment),
    Heal,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// Follows the build's name.
    Ready(Setup),
    RunStarted(u64),
    /// The process with this id has opened a device.
    Attached(u32),
    /// That process has ended, or has become another program.
    Detached(u32),
    /// Text for the run's standard error.
    Finding {
        text: String,
        kind: Option<FindingKind>,
        /// It only counts the repeats of an earlier finding.
        is_summary: bool,
    },
    /// Lines for the run's trace.
    Trace(String),
    /// For the run's capture.
    Packets(Vec<Packet>),
    /// Comes before `Finished` if the fabric lost messages by chance during the run.
    MetLoss,
    Finished,
    Status(String),
    Done,
    Failed(String),
}

/// What a fabric was started with, in the words of the options.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub card: String,
    pub commands: String,
    pub cqe_size: u32,
    /// What the card inherited from the first run and could not lift.
    pub limits: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("the card has gone")]
    Gone,
    #[error(
        "the fabric's card belongs to another build of ferrule; end its runs, or choose another --fabric"
    )]
    OtherBuild,
    #[error("the fabric's card does not answer; is it stopped?")]
    Silent,
    #[error("{0}")]
    Refused(String),
    #[error("the card's answer makes no sense")]
    Garbled,
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error("cannot talk to the card: {0}")]
    Io(io::Error),
}

impl From<io::Error> for ControlError {
    fn from(error: io::Error) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
        match error.kind() {
            NotFound | ConnectionRefused | ConnectionReset | BrokenPipe => Self::Gone,
            WouldBlock => Self::Silent,
            _ => Self::Io(error),
        }
    }
}

/// A connection to a card, which keeps the card running.
pub struct Control {
    stream: BufReader<UnixStream>,
}

impl Control {
    pub fn connect(folder: &Folder, build: &str) -> Result<(Self, Setup), ControlError> {
        folder.inspect()?.ok_or(ControlError::Gone)?;
        let stream = UnixStream::connect(folder.control_socket())?;
        ferrule_protocol::peer_of_same_user(&stream)
            .ok_or_else(|| FolderError::NotPrivate(folder.path().to_owned()))?;
        Self::greeted(stream, build)
    }

    /// Waits for the greeting of the card at the other end of `stream`.
    pub fn greeted(stream: UnixStream, build: &str) -> Result<(Self, Setup), ControlError> {
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut control = Self { stream: BufReader::new(stream) };
        if control.line()?.trim_end() != build {
            return Err(ControlError::OtherBuild);
        }
        let Notice::Ready(setup) = control.receive()? else { return Err(ControlError::Garbled) };
        control.stream.get_ref().set_read_timeout(None)?;
        Ok((control, setup))
    }

    fn line(&mut self) -> Result<String, ControlError> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        if line.ends_with('\n') { Ok(line) } else { Err(ControlError::Gone) }
    }

    pub fn send(&self, order: &Order) -> Result<(), ControlError> {
        self.send_with(order, &[])
    }

    pub fn send_with(&self, order: &Order, descriptors: &[BorrowedFd]) -> Result<(), ControlError> {
        let mut line = Vec::new();
        append_line(&mut line, order);
        Ok(packet::send(self.stream.get_ref(), &line, &[], descriptors).map_err(io::Error::from)?)
    }

    pub fn receive(&mut self) -> Result<Notice, ControlError> {
        match serde_json::from_str(&self.line()?).map_err(|_| ControlError::Garbled)? {
            Notice::Failed(reason) => Err(ControlError::Refused(reason)),
            notice => Ok(notice),
        }
    }

    pub fn ask(&mut self, order: &Order) -> Result<Notice, ControlError> {
        self.send(order)?;
        self.receive()
    }

    /// A second handle, for sending while another thread receives.
    pub fn sender(&self) -> Result<Self, ControlError> {
        Ok(Self { stream: BufReader::new(self.stream.get_ref().try_clone()?) })
    }
}

impl From<Control> for OwnedFd {
    fn from(control: Control) -> Self {
        control.stream.into_inner().into()
    }
}

/// Appends `value` as one line of JSON.
pub(crate) fn append_line(buffer: &mut Vec<u8>, value: &impl Serialize) {
    // Writing to a `Vec` cannot fail, and no message has a map with other keys than strings.
    let _ = serde_json::to_writer(&mut *buffer, value);
    buffer.push(b'\n');
}
