//! What `ferrule run` left in the environment.

use std::ffi::CStr;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_protocol::{FOLDER_VARIABLE, NODE_VARIABLE, NODES, RUN_VARIABLE, UNUSED_MARK};

/// Room for the fabric's folder and the deepest path of sysfs.
pub const PATH_SPACE: usize = 512;

pub struct Settings {
    folder: Vec<u8>,
    pub run: u64,
    run_text: String,
    pub node: String,
    /// The node's folder, inside the fabric's.
    pub tree: String,
}

/// The run's settings, or `None` outside a run. The first call keeps them for good.
pub fn get() -> Option<&'static Settings> {
    static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();
    let read = || {
        let folder = std::env::var_os(FOLDER_VARIABLE)?.into_vec();
        let run_text = std::env::var(RUN_VARIABLE).ok()?;
        let node = std::env::var(NODE_VARIABLE).unwrap_or_else(|_| "default".to_owned());
        let tree = format!("{NODES}/{node}");
        Some(Settings { folder, run: run_text.parse().ok()?, run_text, node, tree })
    };
    SETTINGS.get_or_init(read).as_ref()
}

impl Settings {
    /// Lets the run know that one of its programs has looked for the device.
    pub fn note_use(&self) {
        static NOTED: AtomicBool = AtomicBool::new(false);
        if !NOTED.swap(true, Ordering::Relaxed)
            && let Some(mark) = self.path(UNUSED_MARK, self.run_text.as_bytes(), &mut [0; _])
        {
            let _ = rustix::fs::unlink(mark);
        }
    }

    /// Builds the path of `entry` in the fabric's folder, followed by `rest`, if it fits.
    pub fn path<'a>(
        &self,
        entry: &str,
        rest: &[u8],
        space: &'a mut [u8; PATH_SPACE],
    ) -> Option<&'a CStr> {
        let mut length = 0;
        for part in [&self.folder[..], b"/", entry.as_bytes(), rest, b"\0"] {
            space.get_mut(length..length + part.len())?.copy_from_slice(part);
            length += part.len();
        }
        CStr::from_bytes_until_nul(space).ok()
    }
}
