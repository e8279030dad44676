//! `ferrule try`: one program on a real card with our provider, and nothing installed.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::libraries::{self, PROVIDER_VARIABLE, Provider};
use crate::run;

/// Run one program on a real card with Ferrule's provider, without installing it
#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments; its children use the same provider
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// Which provider to use; `stock` is for a machine where Ferrule is installed
    #[arg(long, default_value = "ferrule", ignore_case = true)]
    provider: Provider,
}

/// Makes the command, and its children, use `provider`.
pub fn select(command: &mut Command, provider: Provider) -> Result<()> {
    let folder = match provider {
        Provider::Ferrule => cached_folder()?,
        // It needs none of our files, and must work where none can be written.
        Provider::Stock => {
            command.env(PROVIDER_VARIABLE, provider.name());
            PathBuf::new()
        }
    };
    libraries::select_provider(command, provider, &folder);
    Ok(())
}

/// A folder that holds this build's provider. It stays, since a program may load it at any time.
fn cached_folder() -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("there is no cache folder: set HOME")?;
    // Per user, since sudo may keep HOME.
    let user = rustix::process::geteuid().as_raw();
    let folder = cache.join(format!("ferrule-{user}/{}", env!("FERRULE_BUILD")));
    let listable = !folder.to_string_lossy().contains([':', ';']);
    ensure!(listable, "a search path cannot hold {}: set XDG_CACHE_HOME", cache.display());
    unpack(&folder)
        .with_context(|| format!("cannot write the provider to {}", folder.display()))?;
    Ok(folder)
}

fn unpack(folder: &Path) -> io::Result<()> {
    let is_whole = || libraries::provider_files().all(|(name, _)| folder.join(name).exists());
    if folder.exists() {
        if is_whole() {
            return Ok(());
        }
        // A cache cleaner has taken some of it.
        fs::remove_dir_all(folder)?;
    }
    let parent = folder.parent().unwrap_or(folder);
    fs::create_dir_all(parent)?;
    let new = TempDir::new_in(parent)?;
    libraries::write_provider(new.path())?;
    // Losing a race with another process is as good as winning it.
    fs::rename(&new, folder).or_else(|error| if is_whole() { Ok(()) } else { Err(error) })
}

/// Becomes the command, so it returns only on failure.
pub fn main(args: &Args) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no command")?;
    let mut command = Command::new(program);
    select(&mut command, args.provider)?;
    Ok(run::refusal(program, &command.args(arguments).exec()).into())
}
