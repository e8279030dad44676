//! `ferrule decode`: shows a WQE or CQE from a hex dump, field by field.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use ferrule_rings::dump::{self, Report, SendContext};
use ferrule_rings::{Format, Opcode, Service};

/// The exit status for input that cannot be read; 1 is for an entry that is malformed.
pub const UNREADABLE: u8 = 2;
/// Room for a dump amid a good deal of log.
const LONGEST_INPUT: u64 = 1 << 20;

const EXAMPLES: &str = "\
Examples:
  ferrule decode mlx4 send 0000000a 00000002 0000000c 00000000 00000040 00001a00 00000000 39a4c000
  dmesg | tail -3 | ferrule decode mlx4 cqe
  ferrule decode tavor send --opcode write --file wqe.xxd

Exit status: 0 if the entry is well formed, 1 if it is malformed, 2 if the input cannot be read.";

/// Show a WQE or CQE field by field, and name what is malformed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The card's ring format
    #[arg(ignore_case = true)]
    format: FormatName,
    /// What the dump holds
    #[arg(ignore_case = true)]
    entry: Entry,
    /// Plain or spaced hex, 0x words, xxd, hexdump -C or a kernel log's dump [default: standard input]
    hex: Vec<String>,
    /// Read the hex from a file
    #[arg(long, short, conflicts_with = "hex")]
    file: Option<PathBuf>,
    /// The type of a send WQE's QP
    #[arg(long, ignore_case = true, default_value = "rc")]
    qp_type: QpType,
    /// A Tavor or Arbel send WQE's opcode, which is not in the WQE itself
    #[arg(long, ignore_case = true)]
    opcode: Option<OpcodeName>,
    /// A Tavor or Arbel send WQE's size in units of 16 bytes [default: as far as the dump has data]
    #[arg(long, value_parser = clap::value_parser!(u32).range(..64))]
    size: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    #[value(aliases = ["connectx", "connectx2", "connectx3", "connectx3-roce"])]
    Mlx4,
    Tavor,
    Arbel,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Entry {
    /// A send WQE
    #[value(aliases = ["wqe", "sq"])]
    Send,
    /// A WQE of a receive queue
    #[value(aliases = ["recv", "rq"])]
    Receive,
    /// A WQE of a shared receive queue
    Srq,
    /// A completion
    Cqe,
}

#[derive(Clone, Copy, ValueEnum)]
enum QpType {
    Rc,
    Uc,
    Ud,
    Xrc,
    RawPacket,
}

#[derive(Clone, Copy, ValueEnum)]
enum OpcodeName {
    Send,
    SendImm,
    Write,
    WriteImm,
    Read,
    CompareSwap,
    FetchAdd,
    Bind,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let report = args.decoder()?(&dump::read_hex(&args.text()?)?);
    match io::stdout().write_all(report.to_string().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the result")
        }
        _ => Ok(ExitCode::from(u8::from(report.problem.is_some()))),
    }
}

type Decoder = Box<dyn Fn(&[u8]) -> Report>;

impl Args {
    /// Checks the options against each other, before any input is waited for.
    fn decoder(&self) -> anyhow::Result<Decoder> {
        let format = Format::from(self.format);
        let is_linked_send = self.entry == Entry::Send && format != Format::Mlx4;
        ensure!(
            is_linked_send || (self.opcode.is_none() && self.size.is_none()),
            "--opcode and --size are only for the send WQEs of Tavor and Arbel"
        );
        Ok(match self.entry {
            Entry::Send => {
                let (context, service) = (self.send_context()?, self.qp_type.into());
                Box::new(move |bytes| dump::send(context, service, bytes))
            }
            Entry::Receive => Box::new(move |bytes| dump::receive(format, false, bytes)),
            Entry::Srq => Box::new(move |bytes| dump::receive(format, true, bytes)),
            Entry::Cqe => Box::new(move |bytes| dump::completion(format, bytes)),
        })
    }

    fn send_context(&self) -> anyhow::Result<SendContext> {
        Ok(match (self.format, self.qp_type, self.opcode.map(Opcode::from)) {
            (FormatName::Mlx4, ..) => SendContext::Mlx4,
            (_, QpType::Xrc | QpType::RawPacket, _) => {
                bail!("Tavor and Arbel have only RC, UC and UD QPs")
            }
            (_, _, None) => {
                bail!(
                    "give --opcode: on Tavor and Arbel, a send's opcode is in its doorbell or in the WQE before it"
                )
            }
            (FormatName::Tavor, _, Some(opcode)) => SendContext::Tavor { opcode, units: self.size },
            (FormatName::Arbel, _, Some(opcode)) => SendContext::Arbel { opcode, units: self.size },
        })
    }

    fn text(&self) -> anyhow::Result<String> {
        match &self.file {
            Some(path) => File::open(path)
                .map_err(anyhow::Error::from)
                .and_then(read_text)
                .with_context(|| format!("cannot read {}", path.display())),
            None if self.hex.is_empty() || self.hex == ["-"] => {
                read_text(io::stdin()).context("cannot read the input")
            }
            None => Ok(self.hex.join(" ")),
        }
    }
}

fn read_text(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(LONGEST_INPUT + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LONGEST_INPUT,
        "it is longer than {LONGEST_INPUT} bytes; give one WQE or CQE"
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

impl From<FormatName> for Format {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Mlx4 => Self::Mlx4,
            FormatName::Tavor => Self::Tavor,
            FormatName::Arbel => Self::Arbel,
        }
    }
}

impl From<QpType> for Service {
    fn from(name: QpType) -> Self {
        match name {
            QpType::Rc => Self::Rc,
            QpType::Uc => Self::Uc,
            QpType::Ud => Self::Ud,
            QpType::Xrc => Self::Xrc,
            QpType::RawPacket => Self::RawPacket,
        }
    }
}

impl From<OpcodeName> for Opcode {
    fn from(name: OpcodeName) -> Self {
        match name {
            OpcodeName::Send => Self::Send,
            OpcodeName::SendImm => Self::SendWithImmediate,
            OpcodeName::Write => Self::Write,
            OpcodeName::WriteImm => Self::WriteWithImmediate,
            OpcodeName::Read => Self::Read,
            OpcodeName::CompareSwap => Self::CompareAndSwap,
            OpcodeName::FetchAdd => Self::FetchAndAdd,
            OpcodeName::Bind => Self::Bind,
        }
    }
}
