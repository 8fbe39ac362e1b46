//! Adds a replayed case to its test's file of saved cases.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use super::text::{decoded, printable};

const HEADER: &str = "# Cases that lastorders replays before every search. Commit this file.\n";

/// Returns false if the file has the case already.
pub(super) fn append(path: &Path, token: &str, comment: &str) -> io::Result<bool> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = fs::File::options().create(true).append(true).open(path)?;
    let bytes = fs::read(path)?;
    let old = decoded(&bytes);
    let mut cases = old.lines().filter_map(|line| line.split('#').next());
    if cases.any(|case| case.trim().eq_ignore_ascii_case(token)) {
        return Ok(false);
    }
    let mut entry = format!("{token} # {}\n", printable(comment));
    if old.is_empty() {
        entry.insert_str(0, HEADER);
    } else if !old.ends_with('\n') {
        entry.insert(0, '\n');
    }
    // Zero bytes mean UTF-16, which UTF-8 cannot be added to.
    match bytes.contains(&0) {
        true => fs::write(path, old + &entry)?,
        false => file.write_all(entry.as_bytes())?,
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_is_added_once_and_nothing_is_lost() {
        let old = "\u{FEFF}# é\r\nv1.old # why";
        let wide = Vec::from_iter(old.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [old.as_bytes(), &wide] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, bytes).unwrap();
            let added = ["v1.old", "v1.new", "v1.new"].map(|t| append(file.path(), t, "a\nb"));
            assert_eq!(added.map(Result::unwrap), [false, true, false]);
            let text = decoded(&fs::read(&file).unwrap());
            assert_eq!(text, "# é\nv1.old # why\nv1.new # a\\nb\n");
        }
    }
}
