//! The files that stand in for the card's part of `/sys` and `/dev`.

use std::collections::{HashMap, hash_map};
use std::fs::File;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use ferrule_kernel::{DeviceFile, Entry, Kernel, NodeName};

/// One tree for each node.
pub(crate) struct Trees {
    folder: PathBuf,
    by_node: HashMap<NodeName, Tree>,
}

impl Trees {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, by_node: HashMap::new() }
    }

    pub fn update(&mut self, kernel: &mut Kernel) -> io::Result<()> {
        for (node, entries) in kernel.take_changed_sysfs() {
            let tree = match self.by_node.entry(node) {
                hash_map::Entry::Occupied(tree) => tree.into_mut(),
                hash_map::Entry::Vacant(new) => {
                    let tree = Tree::create(self.folder.join(new.key().to_string()))?;
                    new.insert(tree)
                }
            };
            tree.update(entries)?;
        }
        Ok(())
    }
}

struct Tree {
    sys: PathBuf,
    written: HashMap<PathBuf, Entry>,
    /// The counters that have ever changed.
    open: HashMap<PathBuf, File>,
}

impl Tree {
    fn create(root: PathBuf) -> io::Result<Self> {
        // The preload library opens a device file, but `stat` must find a character device there.
        for file in DeviceFile::ALL {
            let path = root.join(file.path().trim_start_matches('/'));
            in_its_folder(&path, || symlink("/dev/null", &path))?;
        }
        Ok(Self { sys: root.join("sys"), written: HashMap::new(), open: HashMap::new() })
    }

    /// Writes the entries, by their paths below `/sys`, that are new or have changed.
    fn update(&mut self, entries: Vec<(PathBuf, Entry)>) -> io::Result<()> {
        let mut first_with = HashMap::<String, PathBuf>::new();
        for (name, entry) in entries {
            let path = self.sys.join(&name);
            match (self.written.get(&name), &entry) {
                (Some(written), _) if *written == entry => continue,
                (Some(_), Entry::Counter(count)) => self.count(path, *count)?,
                (Some(_), _) => {
                    // Programs may be reading it.
                    let draft = self.sys.with_file_name("draft");
                    place(&draft, &entry)?;
                    fs::rename(draft, path)?;
                }
                // Most files are the empty entries of tables, and a link costs far less than a file.
                (None, Entry::File(text)) => match first_with.get(text) {
                    Some(twin) => in_its_folder(&path, || fs::hard_link(twin, &path))
                        .or_else(|_| place(&path, &entry))?,
                    None => {
                        place(&path, &entry)?;
                        first_with.insert(text.clone(), path);
                    }
                },
                (None, _) => place(&path, &entry)?,
            }
            self.written.insert(name, entry);
        }
        Ok(())
    }

    /// A count only grows, so its digits cover the old ones.
    fn count(&mut self, path: PathBuf, count: u64) -> io::Result<()> {
        let file = match self.open.entry(path) {
            hash_map::Entry::Occupied(file) => file.into_mut(),
            hash_map::Entry::Vacant(closed) => {
                let file = File::options().write(true).open(closed.key())?;
                closed.insert(file)
            }
        };
        file.write_all_at(format!("{count}\n").as_bytes(), 0)
    }
}

fn place(path: &Path, entry: &Entry) -> io::Result<()> {
    in_its_folder(path, || match entry {
        Entry::File(text) => fs::write(path, text),
        Entry::Counter(count) => fs::write(path, format!("{count}\n")),
        Entry::Link(target) => symlink(target, path),
    })
}

fn in_its_folder(path: &Path, create: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match (create(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder).and_then(|()| create())
        }
        (outcome, _) => outcome,
    }
}
