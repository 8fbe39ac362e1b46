use std::ffi::CString;
use std::fs::{self, File};
use std::io::{Result, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{
    FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink,
};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use super::*;

table! {
    mappings, record_locks, libcs_own_calls, raw_calls, modes_and_times, nameless_files, copies,
    devices, long_names_and_loops, a_named_pipe, a_socket_in_a_removed_folder,
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

fn read_write(path: &Path) -> Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
}

fn mappings(log: &mut Log) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("mapped");
    let file = read_write(&path)?;
    file.write_all_at(b"abcdef", 0)?;
    let map = |file: &File, flags| {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the mapping is new, and the file has six bytes. It is never unmapped.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), 6, access, flags, file.as_raw_fd(), 0);
            checked(if start == libc::MAP_FAILED { -1 } else { 0 }).map(|_| start.cast::<[u8; 6]>())
        }
    };
    let (shared, private) = (
        map(&file, libc::MAP_SHARED)?,
        map(&file, libc::MAP_PRIVATE)?,
    );
    // SAFETY: both are mapped.
    unsafe {
        private.write_volatile(*b"secret");
        shared.cast::<u8>().write_volatile(b'A');
        file.write_all_at(b"F", 5)?;
        log.value((shared.read_volatile(), private.read_volatile()));
        log.see(checked(libc::msync(shared.cast(), 6, libc::MS_SYNC)));
    }
    log.see(fs::read_to_string(&path));
    log.see(map(&File::open(&path)?, libc::MAP_SHARED).map(drop));
    log.see(map(&File::open(folder.path())?, libc::MAP_PRIVATE).map(drop));
    Ok(())
}

fn record_locks(log: &mut Log) -> Result<()> {
    use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_SETLK, F_UNLCK, F_WRLCK};
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("locked");
    let lock = |file: &File, command, kind: i32, l_start, l_len| {
        let mut lock = libc::flock {
            l_type: kind as i16,
            l_whence: 0,
            l_start,
            l_len,
            l_pid: 0,
        };
        // SAFETY: the lock is a local.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) })
            .map(|_| (lock.l_type, lock.l_start, lock.l_len))
    };
    let (one, other) = (read_write(&path)?, read_write(&path)?);
    log.see(lock(&one, F_OFD_SETLK, F_WRLCK, 10, 10));
    log.see(lock(&other, F_OFD_SETLK, F_RDLCK, 19, 0));
    log.see(lock(&other, F_OFD_SETLK, F_RDLCK, 20, 0));
    log.see(lock(&one, F_OFD_SETLK, F_UNLCK, 12, 3));
    log.see(lock(&other, F_OFD_GETLK, F_WRLCK, 12, 3));
    log.see(lock(&other, F_OFD_GETLK, F_WRLCK, 13, 4));
    log.see(lock(&one, F_OFD_GETLK, F_WRLCK, 30, 1));
    log.see(lock(&File::open(&path)?, F_SETLK, F_WRLCK, 0, 1));
    log.see(lock(&one, F_SETLK, F_WRLCK, 0, 1));
    log.see(lock(&other, F_OFD_SETLK, F_WRLCK, 0, 1));
    // A process loses its own kind of lock with any descriptor of the file.
    drop(File::open(&path)?);
    log.see(lock(&other, F_OFD_SETLK, F_WRLCK, 0, 1));
    Ok(())
}

/// None of these goes through `open`.
fn libcs_own_calls(log: &mut Log) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("stdio");
    // SAFETY: the strings end with zeros, and the stream is used only while it is open.
    unsafe {
        let stream = libc::fopen(c_path(&path).as_ptr(), c"w".as_ptr());
        libc::fputs(c"buffered".as_ptr(), stream);
        log.see(fs::read_to_string(&path));
        log.value(libc::fclose(stream));
    }
    log.see(fs::read_to_string(&path));
    symlink("stdio", folder.path().join("link"))?;
    log.see(fs::canonicalize(folder.path().join("./link")).map(|found| found.ends_with("stdio")));
    log.see(fs::remove_dir_all(folder.path()));
    log.value(path.exists());
    Ok(())
}

fn raw_calls(log: &mut Log) -> Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    let folder = tempfile::tempdir()?;
    let (one, other) = (folder.path().join("one"), folder.path().join("other"));
    fs::write(&one, "1")?;
    let rename = |flags| renameat_with(CWD, &one, CWD, &other, flags).map_err(io::Error::from);
    log.see(rename(RenameFlags::EXCHANGE));
    fs::write(&other, "2")?;
    log.see(rename(RenameFlags::NOREPLACE));
    log.see(rename(RenameFlags::EXCHANGE));
    log.see(fs::read_to_string(&one));
    log.see(
        tempfile::NamedTempFile::new_in(&folder)?
            .persist_noclobber(&one)
            .map(drop)
            .map_err(io::Error::from),
    );
    Ok(())
}

fn modes_and_times(log: &mut Log) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("file");
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o400)
        .open(&path)?;
    log.value(file.metadata()?.mode());
    log.see(File::options().write(true).open(&path).map(drop));
    log.see(fs::set_permissions(
        &path,
        fs::Permissions::from_mode(0o750),
    ));
    log.value(file.metadata()?.mode());
    log.see(file.set_modified(UNIX_EPOCH + Duration::new(5, 7)));
    log.see(fs::metadata(&path)?.modified());
    (&file).write_all(b"x")?;
    log.value(
        file.metadata()?.modified()?.elapsed().unwrap_or_default() < Duration::from_secs(600),
    );
    Ok(())
}

fn nameless_files(log: &mut Log) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut file = tempfile::tempfile_in(&folder)?;
    file.write_all(b"kept")?;
    log.value((file.metadata()?.nlink(), fs::read_dir(&folder)?.count()));
    log.see(fs::read_to_string(format!(
        "/proc/self/fd/{}",
        file.as_raw_fd()
    )));
    Ok(())
}

fn copies(log: &mut Log) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (from, to) = (folder.path().join("from"), folder.path().join("to"));
    fs::write(&from, crate::support::pattern(600_000))?;
    log.see(fs::copy(&from, &to));
    log.value(fs::read(&from)? == fs::read(&to)?);
    log.see(fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"),
        &to,
    ));
    log.see(fs::read_to_string(&to));
    Ok(())
}

fn devices(log: &mut Log) -> Result<()> {
    log.see(fs::write("/dev/null", "gone"));
    log.see(fs::read("/dev/null"));
    let mut bytes = [1; 16];
    log.see(File::open("/dev/zero")?.read(&mut bytes).map(|_| bytes));
    log.see(
        File::open("/dev/urandom")?
            .read(&mut bytes)
            .map(|size| (size, bytes == [0; 16])),
    );
    log.value(fs::metadata("/dev/null")?.file_type().is_char_device());
    Ok(())
}

fn long_names_and_loops(log: &mut Log) -> Result<()> {
    let folder = tempfile::tempdir()?;
    log.see(fs::write(folder.path().join("n".repeat(255)), ""));
    log.see(fs::write(folder.path().join("n".repeat(256)), ""));
    log.see(fs::metadata("n/".repeat(3_000)).map(drop));
    log.see(fs::metadata("").map(drop));
    symlink("loop", folder.path().join("loop"))?;
    log.see(fs::read(folder.path().join("loop")));
    Ok(())
}

fn a_named_pipe(log: &mut Log) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("fifo");
    // SAFETY: the string ends with a zero.
    log.see(checked(unsafe {
        libc::mkfifo(c_path(&path).as_ptr(), 0o600)
    }));
    log.see(
        File::options()
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&path)
            .map(drop),
    );
    std::thread::scope(|scope| {
        scope.spawn(|| fs::write(&path, "through"));
        log.see(fs::read_to_string(&path));
    });
    Ok(())
}

fn a_socket_in_a_removed_folder(log: &mut Log) -> Result<()> {
    use std::os::unix::net::{UnixListener, UnixStream};
    let folder = tempfile::tempdir()?;
    let (inner, path) = (
        folder.path().join("inner"),
        folder.path().join("inner/socket"),
    );
    log.see(UnixListener::bind(&path).map(drop));
    for _ in 0..2 {
        fs::create_dir(&inner)?;
        let listener = UnixListener::bind(&path)?;
        // SAFETY: it takes plain numbers.
        log.see(checked(unsafe {
            libc::fchmod(listener.as_raw_fd(), 0o600)
        }));
        fs::rename(&path, inner.join("moved"))?;
        log.see(UnixStream::connect(&path).map(drop));
        log.see(UnixStream::connect(inner.join("moved")).map(drop));
        fs::remove_dir_all(&inner)?;
    }
    Ok(())
}
