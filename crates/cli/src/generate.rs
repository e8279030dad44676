//! `ferrule generate`: the man pages and shell completions, from the command-line definition.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

/// Write the man pages, and completions for bash, fish and zsh
#[derive(clap::Args)]
pub struct Args {
    /// The folder to write them under, such as /usr/local/share or ~/.local/share
    #[arg(value_name = "FOLDER")]
    share: PathBuf,
}

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/ferrule"),
    (Shell::Fish, "fish/vendor_completions.d/ferrule.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_ferrule"),
];

pub fn main(args: &Args, cli: clap::Command) -> Result<()> {
    write(args, cli).with_context(|| format!("cannot write under {}", args.share.display()))
}

fn write(args: &Args, mut cli: clap::Command) -> Result<()> {
    let manual = args.share.join("man/man1");
    fs::create_dir_all(&manual)?;
    clap_mangen::generate_to(cli.clone(), manual)?;
    for (shell, path) in COMPLETIONS {
        let path = args.share.join(path);
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli, "ferrule", &mut script);
        fs::create_dir_all(path.parent().unwrap_or(&args.share))?;
        fs::write(path, script)?;
    }
    Ok(())
}
