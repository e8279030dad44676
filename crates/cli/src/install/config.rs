//! Adds our provider to a configuration file of libibverbs, and takes it out again exactly.
//!
//! libibverbs reads these files in no fixed order, and the provider that loads first wins. Only a
//! line in the stock provider's own file is sure to load before it. Releases so far go through a
//! file from the bottom up; a line at each end is right in either direction.

use std::path::Path;

const MARK: &str = " # added by ferrule install";
const STOCK_DRIVERS: [&str; 2] = ["mlx4", "mthca"];

pub fn driver_line(libraries: &Path) -> String {
    format!("driver {}/libferrule{MARK}", libraries.display())
}

/// The folder in the first [`driver_line`] of a file.
pub fn libraries_named(text: &[u8]) -> Option<&Path> {
    let line = str::from_utf8(lines(text).next()?).ok()?.trim_end();
    Path::new(line.strip_prefix("driver ")?.strip_suffix(MARK)?).parent()
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

fn names_stock_driver(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    let mut words = line.split_whitespace();
    // A driver may also be given by its path, less the suffix.
    let is_stock = |name: &str| STOCK_DRIVERS.contains(&name.rsplit("/lib").next().unwrap_or(name));
    words.next() == Some("driver") && words.next().is_some_and(is_stock)
}

pub fn without_ours(text: &[u8]) -> Vec<u8> {
    let kept = lines(text).filter(|line| !line.trim_ascii_end().ends_with(MARK.as_bytes()));
    kept.collect::<Vec<_>>().join(&b'\n')
}

/// Leaves the file of another provider as it is.
pub fn with_ours_first(text: &[u8], ours: &str) -> Vec<u8> {
    let original = without_ours(text);
    if !lines(&original).any(names_stock_driver) {
        return original;
    }
    let body = original.strip_suffix(b"\n").unwrap_or(&original);
    let ending = &original[body.len()..];
    [ours.as_bytes(), b"\n", body, b"\n", ours.as_bytes(), ending].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ours() -> String {
        driver_line("/opt/lib/ferrule".as_ref())
    }

    #[test]
    fn a_stock_file_is_wrapped_once_and_restored_exactly() {
        let files: [&[u8]; 5] = [
            b"driver mlx4\n",
            b"driver mthca",
            b"\n# caf\xe9\n\t driver\tmlx4 \n\n\n",
            b"driver rxe\r\ndriver mthca\r\n",
            b"driver /usr/lib/libibverbs/libmlx4\n",
        ];
        for file in files {
            let edited = with_ours_first(file, &ours());
            assert!(edited.starts_with(ours().as_bytes()));
            assert!(edited.trim_ascii_end().ends_with(ours().as_bytes()));
            assert_eq!(with_ours_first(&edited, &ours()), edited);
            assert_eq!(without_ours(&edited), file);
        }
    }

    #[test]
    fn other_files_are_left_alone() {
        for file in ["", "driver mlx5\n", "# driver mlx4\n", "driver\n"] {
            assert_eq!(with_ours_first(file.as_bytes(), &ours()), file.as_bytes());
        }
    }
}
