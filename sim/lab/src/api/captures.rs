//! Whether a scenario's closure can change anything outside itself.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};

/// It can only do so through a pointer to memory that may be written. If that cannot be told, it
/// is taken to have one.
pub(super) fn may_count<T>(closure: &T) -> bool {
    let could_hold_a_pointer = size_of::<T>() > 0 && align_of::<T>() >= align_of::<usize>();
    could_hold_a_pointer && points_to_writable_memory(closure).unwrap_or(true)
}

fn points_to_writable_memory<T>(value: &T) -> io::Result<bool> {
    // Its padding may not be read in any direct way.
    let (mut memory, mut bytes) = (File::open("/proc/self/mem")?, vec![0; size_of::<T>()]);
    memory.seek(SeekFrom::Start(
        std::ptr::from_ref(value).expose_provenance() as u64,
    ))?;
    memory.read_exact(&mut bytes)?;
    let words = Vec::from_iter(
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| usize::from_ne_bytes(word)),
    );
    let writable = |line: &str| {
        let (start, end) = line.split_once(" rw")?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let maps = fs::read("/proc/self/maps")?;
    let maps = String::from_utf8_lossy(&maps);
    Ok(maps
        .lines()
        .filter_map(writable)
        .any(|range| words.iter().any(|word| range.contains(word))))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU8;

    use super::may_count;

    #[test]
    fn only_a_way_to_shared_memory_counts() {
        assert!(
            may_count(&Arc::new(0)) && may_count(&(7_u64, &*Box::leak(Box::new(AtomicU8::new(0)))))
        );
        assert!(!may_count(&(7_u64, "text", drop::<u8> as fn(u8))) && !may_count(&()));
    }
}
