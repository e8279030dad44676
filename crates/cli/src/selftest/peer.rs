//! The link to the far host of `--peer`, where [`super::serve`] answers.
//!
//! The two exchange lines of JSON over the command's standard input and output. Each line names the
//! pair that it concerns, so that several threads can share the link. Every order but `Close` gets
//! one reply.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::end::{Endpoint, PairAttr, Side, Step};
use super::host::{Choice, HostInfo};
use crate::libraries::Provider;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Long enough to type a password, or to boot a virtual machine.
const REPLY_LIMIT: Duration = Duration::from_secs(120);
const EXIT_LIMIT: Duration = Duration::from_secs(30);

pub type PairId = u32;
/// The reply to [`Hello`] has the first id.
pub const GREETING: PairId = 0;
type Reply = Result<Value, String>;

/// The first line is the version, and the second is this.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub choice: Choice,
    pub near: HostInfo,
}

#[derive(Serialize, Deserialize)]
pub enum Order<Steps = Vec<Step>> {
    Open { attr: PairAttr, dest_qp_num: u32 },
    Run(Steps),
    Close,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn send(output: &Mutex<impl Write>, message: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    lock(output).write_all(line.as_bytes())
}

/// Where each pair's replies go. It is `None` once the command has closed its output.
type Routes = Mutex<Option<HashMap<PairId, Sender<Reply>>>>;

struct Link {
    child: Mutex<Child>,
    /// `None` only while the link is dropped.
    input: Option<Mutex<ChildStdin>>,
    routes: Arc<Routes>,
    pairs: AtomicU32,
    failure: OnceLock<String>,
}

pub struct Peer {
    link: Link,
    pub info: HostInfo,
}

/// The far end of one pair.
pub struct FarEnd<'a> {
    link: &'a Link,
    id: PairId,
    replies: Receiver<Reply>,
}

fn route_replies(output: impl Read, routes: &Routes) {
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        match serde_json::from_slice::<(PairId, Reply)>(&line) {
            Ok((id, reply)) => {
                lock(routes).as_ref().and_then(|routes| routes.get(&id)?.send(reply).ok());
            }
            // Login scripts print too.
            Err(_) => eprintln!("{}", String::from_utf8_lossy(&line)),
        }
    }
    *lock(routes) = None;
}

impl Link {
    fn start(command: &str, provider: Provider) -> io::Result<Self> {
        let script = format!("{} selftest --serve {}", command.trim(), provider.name());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "--", &script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = shell.spawn()?;
        let (input, output) = (child.stdin.take().map(Mutex::new), child.stdout.take());
        let routes = Arc::new(Mutex::new(Some(HashMap::new())));
        let shared = Arc::clone(&routes);
        thread::spawn(move || output.map(|output| route_replies(output, &shared)));
        let (pairs, failure) = (AtomicU32::new(GREETING), OnceLock::new());
        Ok(Self { child: Mutex::new(child), input, routes, pairs, failure })
    }

    fn new_end(&self) -> FarEnd<'_> {
        let (id, (route, replies)) = (self.pairs.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        lock(&self.routes).as_mut().map(|routes| routes.insert(id, route));
        FarEnd { link: self, id, replies }
    }

    /// A command that has gone shows itself by the end of its output.
    fn send(&self, message: &impl Serialize) {
        self.input.as_ref().map(|input| send(input, message));
    }

    /// Waits for the command to end, and ends it if it does not.
    fn reap(&self) -> String {
        let (mut child, start) = (lock(&self.child), Instant::now());
        while matches!(child.try_wait(), Ok(None)) && start.elapsed() < EXIT_LIMIT {
            thread::sleep(Duration::from_millis(10));
        }
        let _ = child.kill();
        child.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.input = None;
        self.reap();
    }
}

impl Peer {
    pub fn start(
        command: &str,
        provider: Provider,
        choice: Choice,
        near: &HostInfo,
    ) -> Result<Self> {
        let link = Link::start(command, provider).context("cannot start the peer's command")?;
        let greeting = link.new_end();
        link.send(&VERSION);
        link.send(&Hello { choice, near: near.clone() });
        let info: HostInfo = greeting.reply()?;
        drop(greeting);
        let (here, there) = (near.link_layer(), info.link_layer());
        ensure!(here == there, "this port is {here}, and the peer's is {there}");
        Ok(Self { link, info })
    }

    /// Fails once the peer can no longer be reached.
    pub fn check(&self) -> Result<()> {
        self.link.failure.get().map_or(Ok(()), |failure| bail!("{failure}"))
    }

    pub fn open(&self, attr: PairAttr, dest_qp_num: u32) -> Result<(FarEnd<'_>, Endpoint)> {
        self.check()?;
        let end = self.link.new_end();
        end.order(&Order::Open { attr, dest_qp_num });
        end.reply().map(|endpoint| (end, endpoint))
    }
}

impl FarEnd<'_> {
    fn order(&self, order: &Order<&[Step]>) {
        self.link.send(&(self.id, order));
    }

    fn reply<T: DeserializeOwned>(&self) -> Result<T> {
        let failure = match self.replies.recv_timeout(REPLY_LIMIT) {
            Ok(Ok(value)) => return serde_json::from_value(value).context("the peer's reply"),
            Ok(Err(error)) => bail!("on the peer: {error}"),
            Err(RecvTimeoutError::Timeout) => {
                format!("the peer did not answer within {REPLY_LIMIT:?}")
            }
            Err(RecvTimeoutError::Disconnected) => format!(
                "the peer's command ended with {}; it must start Ferrule {VERSION} on the far \
                 host, as `ssh node2 ferrule` does",
                self.link.reap()
            ),
        };
        bail!("{}", self.link.failure.get_or_init(|| failure))
    }
}

impl Side for FarEnd<'_> {
    fn run(&self, steps: &[Step]) -> Result<()> {
        self.order(&Order::Run(steps));
        self.reply()
    }
}

impl Drop for FarEnd<'_> {
    fn drop(&mut self) {
        self.order(&Order::Close);
        lock(&self.link.routes).as_mut().map(|routes| routes.remove(&self.id));
    }
}
