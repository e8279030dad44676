//! The process that `--peer` starts on the far host. It keeps the far end of each pair.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::end::{PairAttr, Role, Side, Step};
use super::host::{Host, HostInfo};
use super::peer::{GREETING, Hello, Order, PairId, VERSION, send};
use crate::libraries::Provider;

struct Replies(Mutex<File>);

impl Replies {
    /// If the near host has gone, the end of the input says so.
    fn send(&self, id: PairId, reply: Result<impl Serialize>) {
        let _ = send(&self.0, &(id, reply.map_err(|error| format!("{error:#}"))));
    }
}

fn receive<T: DeserializeOwned>() -> Result<Option<T>> {
    let line = io::stdin().lines().next().transpose()?;
    let message = line.map(|line| serde_json::from_str(&line));
    message.transpose().context("the near host runs another build of Ferrule")
}

/// Serves until its input ends.
pub fn main(provider: Provider) -> Result<()> {
    // The stock providers print on standard output, which must carry nothing but replies.
    let replies = Replies(Mutex::new(io::stdout().as_fd().try_clone_to_owned()?.into()));
    rustix::stdio::dup2_stdout(io::stderr())?;
    let session = || {
        let version: String = receive()?.context("no greeting")?;
        ensure!(version == VERSION, "Ferrule is version {VERSION} there, and {version} here");
        let Hello { choice, near } = receive()?.context("no greeting")?;
        choice.with_host(provider, |host| {
            replies.send(GREETING, Ok(&host.info));
            serve(host, &near, &replies)
        })
    };
    if let Err(error) = session() {
        replies.send(GREETING, Err::<(), _>(error));
    }
    Ok(())
}

/// Each pair has a thread, since a step may wait for the card.
fn serve(host: &Host, near: &HostInfo, replies: &Replies) -> Result<()> {
    let keep_end = |id, attr: PairAttr, dest_qp_num, orders: Receiver<Vec<Step>>| {
        let kept = host.with_end(attr, Role::Responder, |end| {
            end.connect(near, dest_qp_num)?;
            replies.send(id, Ok(end.endpoint()));
            orders.iter().for_each(|steps| replies.send(id, end.run(&steps)));
            Ok(())
        });
        if kept.is_err() {
            replies.send(id, kept);
        }
    };
    thread::scope(|scope| {
        let mut pairs = HashMap::new();
        while let Some((id, order)) = receive::<(PairId, Order)>()? {
            match order {
                Order::Open { attr, dest_qp_num } => {
                    let (sender, orders) = mpsc::channel();
                    pairs.insert(id, sender);
                    scope.spawn(move || keep_end(id, attr, dest_qp_num, orders));
                }
                Order::Run(steps) => drop(pairs.get(&id).map(|pair| pair.send(steps))),
                Order::Close => drop(pairs.remove(&id)),
            }
        }
        Ok(())
    })
}
