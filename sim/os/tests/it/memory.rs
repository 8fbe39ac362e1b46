//! Each run starts from the same memory, and gets the same addresses.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::io::Read;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use lastorders_os::{self as os, Method};

use crate::support::{METHODS, Server, in_rotation, resident_kib, same_every_way};

pub(crate) fn map(length: usize, access: i32) -> *mut u8 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping replaces nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start.cast()
}

pub(crate) const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

#[test]
fn statics_thread_locals_captures_and_the_heap_start_as_they_were() {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    static LAZY: OnceLock<String> = OnceLock::new();
    static LIST: Mutex<Vec<u32>> = Mutex::new(Vec::new());
    thread_local!(static LOCAL: Cell<u32> = const { Cell::new(0) });
    LOCAL.set(40);
    LIST.lock().unwrap().push(1);
    let (captured, boxed) = (Cell::new(10), RefCell::new(vec![5_u8; 3 << 20]));
    let reply = same_every_way(|| {
        let was_unset = LAZY.set("set".into()).is_ok();
        LIST.lock().unwrap().extend([2; 100]);
        let sum: usize = boxed.borrow().iter().map(|&byte| usize::from(byte)).sum();
        boxed.borrow_mut().fill(9);
        boxed.take();
        format!(
            "{} {was_unset} {} {} {} {}",
            COUNT.fetch_add(1, Relaxed),
            LIST.lock().unwrap().len(),
            LOCAL.replace(0),
            captured.replace(0),
            sum >> 20,
        )
    });
    assert_eq!(reply, "0 true 101 40 10 15");
}

#[test]
fn hosted_addresses_repeat_whatever_the_host_allocates() {
    let run = |request: &str| {
        in_rotation(|| {
            let threads = [0, 1, 2].map(|size| {
                os::unhosted(|| black_box(request.repeat(7).leak()));
                std::thread::spawn(move || {
                    let (block, mapped) = (vec![1_u8; 100 << size], map(1 << 16, READ_WRITE));
                    std::thread::yield_now();
                    format!(
                        "{:p} {:p} {mapped:p} {:?}",
                        block.as_ptr(),
                        &block,
                        os::calls()
                    )
                })
            });
            let seen = threads.map(|thread| thread.join().unwrap());
            format!("{seen:?} {:p} {:p}", &seen, black_box(Box::new(0)))
        })
    };
    let mut replies = Vec::new();
    for method in METHODS {
        let mut server = Server::start(method, run);
        replies.extend(["a", "much longer"].map(|request| server.ask(request)));
    }
    assert!(replies.iter().all(|r| *r == replies[0]), "{replies:#?}");
}

#[test]
fn freed_memory_is_reused_unless_this_run_keeps_it() {
    for method in METHODS {
        let mut server = Server::start(method, |request| {
            if request == "keep" {
                os::keep_freed_memory(true);
            }
            let address = || {
                let block = black_box(vec![1_u8; 300]);
                block.as_ptr().addr()
            };
            in_rotation(|| address() == address()).to_string()
        });
        let replies = ["reuse", "keep", "reuse"].map(|request| server.ask(request));
        assert_eq!(replies, ["true", "false", "true"]);
    }
}

#[test]
fn what_one_run_leaves_in_its_blocks_does_not_reach_the_next() {
    let run = || {
        let blocks = (1..300).flat_map(|size| [vec![0xFF_u8; size], vec![0xFF; size]]);
        let blocks = black_box(Vec::from_iter(blocks)).leak();
        let bytes = blocks.iter().flatten();
        bytes.filter(|&&byte| byte == 0xFF).count().to_string()
    };
    assert_eq!(same_every_way(run), "89700");
    assert_eq!(same_every_way(|| in_rotation(run)), "89700");
}

#[test]
fn zeroed_aligned_and_resized_blocks_keep_their_contracts() {
    #[repr(align(8192))]
    struct Aligned(#[allow(dead_code, reason = "it gives the type a size")] u8);
    let reply = same_every_way(|| {
        let mut is_sound = true;
        for size in [1, 24, 1016, 1017, 70_000, (1 << 20) + 5, 3 << 20] {
            let mut block = black_box(vec![0_u8; size]);
            is_sound &= block.iter().all(|&byte| byte == 0);
            block.fill(0xAB);
            let aligned = black_box(Box::new(Aligned(1)));
            is_sound &= ptr::from_ref(&*aligned).addr().is_multiple_of(8192);
            block.resize(2 * size, 0xAB);
            block.resize(5 * size, 0xAB);
            block.truncate(size.div_ceil(2));
            block.shrink_to_fit();
            is_sound &= block.iter().all(|&byte| byte == 0xAB);
        }
        is_sound.to_string()
    });
    assert_eq!(reply, "true");
}

#[test]
fn mappings_start_as_zeros_and_older_ones_come_back() {
    const SIZE: usize = 1 << 20;
    let older = map(3 * SIZE, READ_WRITE);
    // SAFETY: each access is inside a mapping that allows it.
    let reply = unsafe {
        older.write_bytes(1, 3 * SIZE);
        same_every_way(|| {
            let sum = |start: *mut u8, size| (0..size).map(|at| *start.add(at) as usize).sum();
            let (new, reserved) = (map(SIZE, READ_WRITE), map(SIZE, libc::PROT_NONE));
            libc::mprotect(reserved.cast(), SIZE / 2, READ_WRITE);
            let before: [usize; 3] = [
                sum(older, 3 * SIZE),
                sum(new, SIZE),
                sum(reserved, SIZE / 2),
            ];
            new.write_bytes(2, SIZE);
            reserved.write_bytes(2, SIZE / 2);
            libc::madvise(new.cast(), SIZE / 2, libc::MADV_DONTNEED);
            libc::madvise(older.cast(), SIZE, libc::MADV_DONTNEED);
            let after = [sum(older, 3 * SIZE), sum(new, SIZE)];
            older.add(SIZE).write_bytes(3, SIZE);
            libc::munmap(older.add(SIZE).cast(), 2 * SIZE);
            libc::munmap(new.cast(), SIZE);
            format!(
                "{:?} {:?}",
                before.map(|n| n / SIZE),
                after.map(|n| n / SIZE)
            )
        })
    };
    assert_eq!(reply, "[3, 0, 0] [2, 1]");
}

#[test]
fn a_run_that_maps_and_unmaps_all_the_time_stays_small() {
    const SIZE: usize = 8 << 20;
    let reply = same_every_way(|| {
        let (before, mut sum) = (resident_kib(), 0);
        for _ in 0..20 {
            let start = map(SIZE, READ_WRITE);
            // SAFETY: the mapping has that size.
            unsafe {
                sum += *start.add(SIZE / 2);
                start.write_bytes(1, SIZE);
                libc::munmap(start.cast(), SIZE);
            }
        }
        format!("{sum} {}", resident_kib() < before + (100 << 10))
    });
    assert_eq!(reply, "0 true");
}

#[test]
fn a_file_can_be_read_into_older_memory_and_left_open() {
    let buffer = RefCell::new(vec![0; 1 << 16]);
    let reply = same_every_way(|| {
        let mut file = std::fs::File::open("/proc/self/exe").unwrap();
        file.read_exact(&mut buffer.borrow_mut()).unwrap();
        std::mem::forget(file);
        buffer.borrow()[1..4].escape_ascii().to_string()
    });
    assert_eq!(reply, "ELF");
}

#[test]
fn a_backtrace_has_its_names() {
    let reply = same_every_way(|| {
        let capture = || std::backtrace::Backtrace::force_capture().to_string();
        let text = std::thread::spawn(capture).join().unwrap();
        text.contains("a_backtrace_has_its_names").to_string()
    });
    assert_eq!(reply, "true");
}

#[test]
fn a_worker_does_not_grow_and_gives_back_what_one_run_took() {
    let mut server = Server::start(Method::Rewind, |request| match request {
        "size" => format!("{} {}", std::process::id(), resident_kib()),
        "large" => black_box(vec![1_u8; 100 << 20]).len().to_string(),
        _ => {
            std::mem::forget(black_box(vec![1_u8; 50_000]));
            // SAFETY: the mapping has that size.
            unsafe { map(1 << 14, READ_WRITE).write_bytes(1, 1 << 14) };
            std::mem::forget(std::fs::File::open("/dev/null").unwrap());
            std::thread::spawn(String::new).join().unwrap()
        }
    });
    let mut size_after = |requests: &[&str]| {
        server.answers(requests);
        let reply = server.ask("size");
        let (process, size) = reply.split_once(' ').unwrap();
        (process.to_owned(), size.parse::<usize>().unwrap())
    };
    let before = size_after(&["leak"; 100]);
    size_after(&["large"]);
    let after = size_after(&["leak"; 10_000]);
    assert_eq!(before.0, after.0);
    assert!(after.1 < before.1 + 1024, "{before:?} {after:?}");
}
