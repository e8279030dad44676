//! Naming a fabric on the command line, and reaching its card.

use anyhow::bail;
use ferrule_server::control::{Control, ControlError};
use ferrule_server::{FabricName, Folder};

/// Tells this build's cards from those of any other.
pub const BUILD: &str = concat!("ferrule ", env!("CARGO_PKG_VERSION"), " ", env!("FERRULE_BUILD"));

pub const FABRIC_VARIABLE: &str = "FERRULE_FABRIC";

#[derive(clap::Args)]
pub struct FabricArg {
    /// Your runs on one fabric share a card and reach each other; fabrics are isolated
    #[arg(long = "fabric", global = true, value_name = "NAME", env = FABRIC_VARIABLE, default_value = "default")]
    pub name: FabricName,
}

impl FabricArg {
    /// Connects to the card of a fabric that is running.
    pub fn connect(&self) -> anyhow::Result<Control> {
        match Control::connect(&Folder::of(&self.name)?, BUILD) {
            Err(ControlError::Gone) => {
                bail!(
                    "fabric {} is not running; `ferrule run` or `ferrule up` starts it",
                    self.name
                )
            }
            outcome => Ok(outcome?.0),
        }
    }
}
