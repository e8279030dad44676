//! The files that stand in for the card's part of `/sys` and `/dev`.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ferrule_kernel::{Entry, Node};

pub(crate) struct Tree {
    root: PathBuf,
    written: HashMap<PathBuf, Entry>,
}

impl Tree {
    pub fn create(root: PathBuf) -> io::Result<Self> {
        let tree = Self { root, written: HashMap::new() };
        // A node is opened by the preload library, but `stat` must find a character device there.
        for node in Node::ALL {
            tree.place(
                Path::new(node.path().trim_start_matches('/')),
                &Entry::Link("/dev/null".into()),
            )?;
        }
        Ok(tree)
    }

    /// Writes the entries, by their paths below `/sys`, that are new or have changed.
    pub fn update(&mut self, entries: Vec<(PathBuf, Entry)>) -> io::Result<()> {
        for (path, entry) in entries {
            match self.written.get(&path) {
                Some(written) if *written == entry => continue,
                Some(_) => {
                    // Programs may be reading it.
                    let draft = Path::new("draft");
                    self.place(draft, &entry)?;
                    fs::rename(self.root.join(draft), self.root.join("sys").join(&path))?;
                }
                None => self.place(&Path::new("sys").join(&path), &entry)?,
            }
            self.written.insert(path, entry);
        }
        Ok(())
    }

    fn place(&self, path: &Path, entry: &Entry) -> io::Result<()> {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
        match entry {
            Entry::File(text) => fs::write(path, text),
            Entry::Link(target) => symlink(target, path),
        }
    }
}
