//! What differs between the mlx4 and mthca drivers: their own data in commands, their size checks, and where in the
//! program's memory they find a queue.

mod interface;
pub mod mlx4;
mod mthca;

use ferrule_rings::Format;

use self::interface::Driver;
pub use self::interface::{CqLayout, Page, QpLayout, Queue};
use crate::model::Model;

pub fn of(model: &Model) -> &'static dyn Driver {
    match model.format {
        Format::Mlx4 => &mlx4::Mlx4,
        Format::Tavor | Format::Arbel => &mthca::Mthca,
    }
}
