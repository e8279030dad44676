//! Why the kernel refuses a command. Each reason gives the errno and the words of the finding; a second line of the
//! words says what to change.

mod cm;
mod verbs;

pub use cm::CmRefusal;
pub use verbs::{Refusal, errno_name};
