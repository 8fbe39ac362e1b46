//! Calls on a file that is open.

use std::ffi::{CString, c_int, c_long};

use libc::{F_RDLCK, F_UNLCK, F_WRLCK, flock};

use super::caller::Plain;
use super::{Answer, Arguments, Caller, Stop};
use crate::call::{Call, Errno, Fd, Reply};
use crate::file_call::{FileCall, Lock, LockFamily, Opening, Status, Target, Whence};
use crate::platform::errno;
use crate::platform::raw::real_syscall;
use crate::platform::time::to_timespec;

const BLOCK_SIZE: u32 = 4_096;

pub(super) fn opening(flags: c_int) -> Opening {
    let has = |flag| flags & flag == flag;
    let is_only_a_path = has(libc::O_PATH);
    let acts = |flag| has(flag) && !is_only_a_path;
    let access = flags & libc::O_ACCMODE;
    Opening {
        reads: !is_only_a_path && matches!(access, libc::O_RDONLY | libc::O_RDWR),
        writes: !is_only_a_path && matches!(access, libc::O_WRONLY | libc::O_RDWR),
        appends: acts(libc::O_APPEND),
        creates: acts(libc::O_CREAT),
        is_exclusive: acts(libc::O_EXCL),
        truncates: acts(libc::O_TRUNC),
        wants_a_folder: has(libc::O_DIRECTORY),
        is_only_a_path,
        is_nameless: acts(libc::O_TMPFILE),
        nonblocking: acts(libc::O_NONBLOCK),
        syncs: acts(libc::O_DSYNC),
    }
}

impl Caller<'_> {
    pub(crate) fn status(&self, target: Target<'_>) -> Answer<Status> {
        match self.ask(Call::File(FileCall::Status(target)))? {
            Reply::Status(status) => Ok(*status),
            _ => Err(Errno::Io.into()),
        }
    }

    /// Makes a call whose reply is a path.
    pub(crate) fn path_from(&self, call: FileCall<'_>) -> Answer<Vec<u8>> {
        match self.ask(Call::File(call))? {
            Reply::Path(path) => Ok(path),
            _ => Err(Errno::Io.into()),
        }
    }

    pub(super) fn put_status(&self, target: Target<'_>, at: c_long) -> Answer {
        let (from, mut to) = (self.status(target)?, libc::stat::zeroed());
        to.st_dev = from.device;
        to.st_ino = from.inode;
        to.st_mode = from.mode;
        to.st_nlink = from.links as _;
        to.st_uid = from.user;
        to.st_gid = from.group;
        to.st_rdev = from.special_device;
        to.st_size = from.size as i64;
        to.st_blksize = BLOCK_SIZE as _;
        to.st_blocks = from.blocks as i64;
        for (time, seconds, nanos) in [
            (from.accessed, &mut to.st_atime, &mut to.st_atime_nsec),
            (from.modified, &mut to.st_mtime, &mut to.st_mtime_nsec),
            (from.changed, &mut to.st_ctime, &mut to.st_ctime_nsec),
        ] {
            *seconds = to_timespec(time).tv_sec;
            *nanos = to_timespec(time).tv_nsec;
        }
        self.put(at, to).map(|()| 0)
    }

    pub(super) fn put_extended_status(&self, target: Target<'_>, at: c_long) -> Answer {
        let (from, mut to) = (self.status(target)?, libc::statx::zeroed());
        to.stx_mask = libc::STATX_BASIC_STATS | libc::STATX_BTIME;
        to.stx_dev_major = libc::major(from.device);
        to.stx_dev_minor = libc::minor(from.device);
        to.stx_ino = from.inode;
        to.stx_mode = from.mode as u16;
        to.stx_nlink = from.links as u32;
        to.stx_uid = from.user;
        to.stx_gid = from.group;
        to.stx_rdev_major = libc::major(from.special_device);
        to.stx_rdev_minor = libc::minor(from.special_device);
        to.stx_size = from.size;
        to.stx_blksize = BLOCK_SIZE;
        to.stx_blocks = from.blocks;
        for (time, stamp) in [
            (from.accessed, &mut to.stx_atime),
            (from.modified, &mut to.stx_mtime),
            (from.changed, &mut to.stx_ctime),
            (from.born, &mut to.stx_btime),
        ] {
            stamp.tv_sec = to_timespec(time).tv_sec;
            stamp.tv_nsec = time.subsec_nanos();
        }
        self.put(at, to).map(|()| 0)
    }

    pub(super) fn put_volume(&self, target: Target<'_>, at: c_long) -> Answer {
        let path =
            CString::new(self.path_from(FileCall::Volume(target))?).map_err(|_| Errno::Invalid)?;
        let mut volume = libc::statfs::zeroed();
        // SAFETY: both are locals.
        if unsafe { libc::statfs(path.as_ptr(), &mut volume) } != 0 {
            return Err(last_error());
        }
        // What is free changes from run to run, and is not what limits a run anyway.
        volume.f_bfree = volume.f_blocks / 2;
        volume.f_bavail = volume.f_bfree;
        volume.f_ffree = volume.f_files / 2;
        self.put(at, volume).map(|()| 0)
    }

    /// The real path that `mmap` with these arguments must map, and the flags to open it with.
    pub(crate) fn backing(
        &self,
        [_, _, access, flags, fd, _]: Arguments,
    ) -> Answer<(CString, c_int)> {
        let is_shared = flags as c_int & libc::MAP_SHARED != 0;
        let writes = is_shared && access as c_int & libc::PROT_WRITE != 0;
        let fd = self.descriptor(fd)?;
        let path = self.path_from(FileCall::Backing {
            fd,
            is_shared,
            writes,
        })?;
        // `mprotect` may ask for more later, if the descriptor allows it.
        let may_write = is_shared && opening(self.number(Call::Flags(fd))? as c_int).writes;
        let mode = if may_write {
            libc::O_RDWR
        } else {
            libc::O_RDONLY
        };
        Ok((
            CString::new(path).map_err(|_| Errno::Invalid)?,
            mode | libc::O_CLOEXEC,
        ))
    }

    /// That call has mapped the file at `start`.
    pub(crate) fn mapped(&self, [_, length, _, flags, fd, _]: Arguments, start: c_long) -> Answer {
        if flags as c_int & libc::MAP_SHARED != 0 {
            let addresses = start as usize..start as usize + length as usize;
            self.file(FileCall::Mapped(self.descriptor(fd)?, addresses))?;
        }
        Ok(start)
    }
}

fn last_error() -> Stop {
    Stop::Fails(std::io::Error::from_raw_os_error(errno()).into())
}

fn map(caller: &Caller<'_>, arguments: Arguments) -> Answer {
    let (path, mode) = caller.backing(arguments)?;
    // SAFETY: it is the caller's own call, on a descriptor of the same content.
    let start = unsafe {
        let mut real = arguments;
        real[4] = libc::open(path.as_ptr(), mode).into();
        let start = real_syscall(libc::SYS_mmap, real);
        let error = last_error();
        libc::close(real[4] as c_int);
        (start != -1).then_some(start).ok_or(error)?
    };
    caller.mapped(arguments, start)
}

pub(super) fn record_lock(caller: &Caller<'_>, fd: Fd, command: c_int, at: c_long) -> Answer {
    let mut asked: flock = caller.get(at)?;
    let origin = match c_int::from(asked.l_whence) {
        libc::SEEK_SET => 0,
        libc::SEEK_CUR => caller.file(FileCall::Seek(fd, 0, Whence::Current))?,
        libc::SEEK_END => caller.status(Target::Open(fd))?.size as i64,
        _ => return Err(Errno::Invalid.into()),
    };
    let start = origin.saturating_add(asked.l_start);
    let end = if asked.l_len == 0 {
        i64::MAX
    } else {
        start.saturating_add(asked.l_len)
    };
    let lock = Lock {
        family: if command < libc::F_OFD_GETLK {
            LockFamily::Process
        } else {
            LockFamily::OpenFile
        },
        is_exclusive: match c_int::from(asked.l_type) {
            F_RDLCK => Some(false),
            F_WRLCK => Some(true),
            F_UNLCK => None,
            _ => return Err(Errno::Invalid.into()),
        },
        range: u64::try_from(start.min(end)).map_err(|_| Errno::Invalid)?..start.max(end) as u64,
    };
    if !matches!(command, libc::F_GETLK | libc::F_OFD_GETLK) {
        let waits = matches!(command, libc::F_SETLKW | libc::F_OFD_SETLKW);
        return caller.file(FileCall::Lock { fd, lock, waits });
    }
    asked.l_type = F_UNLCK as i16;
    if let Reply::Lock(held, owner) = caller.ask(Call::File(FileCall::TestLock(fd, lock)))? {
        let is_endless = held.range.end == i64::MAX as u64;
        asked = flock {
            l_type: if held.is_exclusive == Some(true) {
                F_WRLCK
            } else {
                F_RDLCK
            } as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: held.range.start as i64,
            l_len: if is_endless {
                0
            } else {
                (held.range.end - held.range.start) as i64
            },
            l_pid: owner.0,
        };
    }
    caller.put(at, asked).map(|()| 0)
}

fn whole_file_lock(caller: &Caller<'_>, fd: Fd, operation: c_int) -> Answer {
    let lock = Lock {
        family: LockFamily::WholeFile,
        is_exclusive: match operation & !libc::LOCK_NB {
            libc::LOCK_SH => Some(false),
            libc::LOCK_EX => Some(true),
            libc::LOCK_UN => None,
            _ => return Err(Errno::Invalid.into()),
        },
        range: 0..u64::MAX,
    };
    let waits = operation & libc::LOCK_NB == 0;
    caller.file(FileCall::Lock { fd, lock, waits })
}

fn list(caller: &Caller<'_>, fd: Fd, at: c_long, room: c_long) -> Answer {
    let mut bytes = Vec::new();
    if let Reply::Entries(entries) =
        caller.ask(Call::File(FileCall::List(fd, room as u32 as usize)))?
    {
        for entry in entries {
            let end = bytes.len() + entry.size();
            bytes.extend(entry.inode.to_ne_bytes());
            bytes.extend(entry.next.to_ne_bytes());
            bytes.extend((entry.size() as u16).to_ne_bytes());
            bytes.push((entry.kind >> 12) as u8);
            bytes.extend(entry.name);
            bytes.resize(end, 0);
        }
    }
    caller.put_bytes(at, &bytes).map(|()| bytes.len() as i64)
}

fn allocate(caller: &Caller<'_>, fd: Fd, mode: c_int, start: c_long, length: c_long) -> Answer {
    const PUNCH: c_int = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    if start < 0 || length <= 0 {
        return Err(Errno::Invalid.into());
    }
    if mode != PUNCH && mode & !(libc::FALLOC_FL_KEEP_SIZE | libc::FALLOC_FL_ZERO_RANGE) != 0 {
        return Err(Errno::NotSupported.into());
    }
    caller.file(FileCall::Allocate {
        fd,
        range: start as u64..start.saturating_add(length) as u64,
        grows: mode & libc::FALLOC_FL_KEEP_SIZE == 0,
        zeroes: mode & !libc::FALLOC_FL_KEEP_SIZE != 0,
    })
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, arguments: Arguments) -> Answer {
    let [a, b, c, d, ..] = arguments;
    let fd = || caller.descriptor(a);
    let open = || fd().map(Target::Open);
    match number {
        libc::SYS_lseek => {
            use Whence::{Current, Data, End, Hole, Start};
            let (fd, whence) = (
                fd()?,
                [Start, Current, End, Data, Hole].get(c as c_int as usize),
            );
            caller.file(FileCall::Seek(fd, b, *whence.ok_or(Errno::Invalid)?))
        }
        libc::SYS_fstat => caller.put_status(caller.to_describe(a)?, b),
        libc::SYS_fstatfs => caller.put_volume(caller.to_describe(a)?, b),
        libc::SYS_getdents64 => list(caller, fd()?, b, c),
        libc::SYS_ftruncate => caller.file(FileCall::Truncate(
            open()?,
            b.try_into().map_err(|_| Errno::Invalid)?,
        )),
        libc::SYS_fallocate => allocate(caller, fd()?, b as c_int, c, d),
        libc::SYS_fsync | libc::SYS_fdatasync => caller.file(FileCall::Sync(fd()?)),
        libc::SYS_sync | libc::SYS_syncfs => caller.file(FileCall::SyncAll),
        libc::SYS_msync if c as c_int & libc::MS_SYNC != 0 => {
            caller.file(FileCall::SyncMapping(a as usize))
        }
        libc::SYS_msync => Ok(0),
        // None of these promises anything.
        libc::SYS_sync_file_range | libc::SYS_fadvise64 | libc::SYS_readahead => fd().map(|_| 0),
        libc::SYS_flock => whole_file_lock(caller, fd()?, b as c_int),
        libc::SYS_fchmod => caller.file(FileCall::SetMode(open()?, b as u32)),
        libc::SYS_fchown => caller.file(FileCall::SetOwner(open()?, super::paths::owner(b, c))),
        libc::SYS_fchdir => caller.change_folder(open()?),
        libc::SYS_mmap => map(caller, arguments),
        libc::SYS_memfd_create => {
            let closes = if b as u32 & libc::MFD_CLOEXEC == 0 {
                0
            } else {
                libc::O_CLOEXEC
            };
            caller.opened(caller.file(FileCall::Anonymous)?, closes.into())
        }
        _ => Err(Stop::IsUnknown),
    }
}
