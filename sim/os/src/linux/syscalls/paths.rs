//! Calls that name a file by its path.

use std::borrow::Cow;
use std::ffi::{c_int, c_long};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, timespec};

use super::files::opening;
use super::{Answer, Arguments, Caller, Stop};
use crate::call::{Call, Errno, Fd};
use crate::file_call::{FileCall, Renaming, Stamp, Target};
use crate::host::hosted;
use crate::platform::children::real_id;
use crate::platform::preloaded::{Use, tell};
use crate::platform::time::to_duration;
use crate::process_call::Pid;

/// A target, and the text that it borrows.
pub(crate) enum Named<'a> {
    Path(Option<Fd>, Cow<'a, [u8]>, bool),
    Open(Fd),
}

impl Named<'_> {
    pub(crate) fn target(&self) -> Target<'_> {
        match *self {
            Self::Path(folder, ref path, follows) => Target::Path {
                folder,
                path,
                follows,
            },
            Self::Open(fd) => Target::Open(fd),
        }
    }
}

/// Whether a call only looks at what it names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    Look,
    Change,
}

fn number_in<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// The descriptor that a path stands for.
fn descriptor_in(path: &[u8]) -> Option<c_long> {
    let standard = [&b"/dev/stdin"[..], b"/dev/stdout", b"/dev/stderr"];
    let numbered = [&b"/proc/self/fd/"[..], b"/dev/fd/"]
        .iter()
        .find_map(|start| path.strip_prefix(*start));
    (standard
        .iter()
        .position(|known| *known == path)
        .map(|fd| fd as c_long))
    .or_else(|| number_in(numbered?))
}

pub(super) fn owner(user: c_long, group: c_long) -> [Option<u32>; 2] {
    [user, group].map(|id| Some(id as u32).filter(|&id| id != u32::MAX))
}

impl<'a> Caller<'a> {
    /// `/proc` knows children by their real ids.
    fn in_real_terms(&self, path: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        let translate = || {
            let rest = path.strip_prefix(b"/proc/")?;
            let (name, rest) = rest.split_at(
                rest.iter()
                    .position(|&byte| byte == b'/')
                    .unwrap_or(rest.len()),
            );
            let real = match name {
                b"self" if rest == b"/cwd" || rest.starts_with(b"/cwd/") => {
                    return Some([b".", &rest[4..]].concat());
                }
                b"self" | b"thread-self" => self.child?.real,
                _ => real_id(Pid(number_in(name)?))?,
            };
            Some([format!("/proc/{real}").as_bytes(), rest].concat())
        };
        translate().map_or(path, Cow::Owned)
    }

    /// `flags` are the `AT_` ones.
    pub(crate) fn named(
        &self,
        folder: c_long,
        path: c_long,
        flags: c_int,
        intent: Intent,
    ) -> Answer<Named<'a>> {
        let allows_empty = flags & AT_EMPTY_PATH != 0;
        let path = if allows_empty && path == 0 {
            Cow::Borrowed(&[][..])
        } else {
            self.text(path)?
        };
        let follows = flags & AT_SYMLINK_NOFOLLOW == 0;
        if path.is_empty() && allows_empty {
            return Ok(match folder as c_int {
                AT_FDCWD => Named::Path(None, b".".into(), true),
                _ if intent == Intent::Look => Named::Open(self.described(folder)?),
                _ => Named::Open(self.descriptor(folder)?),
            });
        }
        if let Some(fd) = descriptor_in(&path).filter(|_| follows) {
            return match self.simulated(fd) {
                Some(fd) => Ok(Named::Open(fd)),
                None if intent == Intent::Look => Err(Stop::Passes),
                None if fd <= 2 => Ok(Named::Open(Fd(self
                    .number(Call::Duplicate(Fd(fd as c_int), 0))?
                    as c_int))),
                None => self.descriptor(fd).map(Named::Open),
            };
        }
        let path = self.in_real_terms(path);
        // These describe the machine, and an allocator may read them with its lock held.
        let is_the_kernels = path.starts_with(b"/proc/") || path.starts_with(b"/sys/");
        if is_the_kernels && intent == Intent::Look && self.child.is_none() {
            return Err(Stop::Passes);
        }
        let folder = match folder as c_int {
            _ if path.starts_with(b"/") => None,
            AT_FDCWD => None,
            _ => match self.descriptor(folder) {
                Err(Stop::Passes) if intent == Intent::Change => {
                    return self.refuse("a folder that was opened outside the run");
                }
                folder => Some(folder?),
            },
        };
        if folder.is_none() {
            hosted(|| {
                tell(if intent == Intent::Look {
                    Use::ReadPath(&path)
                } else {
                    Use::WritePath(&path)
                })
            });
        }
        Ok(Named::Path(folder, path, follows))
    }

    /// To ask what a real socket is does no harm.
    fn described(&self, fd: c_long) -> Answer<Fd> {
        match self.simulated(fd) {
            None if crate::platform::disk::is_a_socket(fd as c_int) => Err(Stop::Passes),
            _ => self.descriptor(fd),
        }
    }

    pub(super) fn to_describe(&self, fd: c_long) -> Answer<Target<'static>> {
        self.described(fd).map(Target::Open)
    }

    pub(super) fn change_folder(&self, to: Target<'_>) -> Answer {
        hosted(|| tell(Use::SetFolder));
        self.file(FileCall::ChangeFolder(to))
    }

    fn open(&self, folder: c_long, path: c_long, flags: c_long, mode: c_long) -> Answer {
        let how = opening(flags as c_int);
        let stays = flags as c_int & libc::O_NOFOLLOW != 0 || how.creates && how.is_exclusive;
        let intent = if how.writes || how.creates || how.truncates {
            Intent::Change
        } else {
            Intent::Look
        };
        let named = self.named(
            folder,
            path,
            if stays { AT_SYMLINK_NOFOLLOW } else { 0 },
            intent,
        )?;
        self.opened(
            self.file(FileCall::Open(named.target(), how, mode as u32))?,
            flags,
        )
    }

    fn read_link(&self, folder: c_long, path: c_long, at: c_long, room: c_long) -> Answer {
        let open = descriptor_in(&self.text(path)?).and_then(|fd| self.simulated(fd));
        let named = match open {
            Some(fd) => Named::Open(fd),
            None => self.named(folder, path, AT_SYMLINK_NOFOLLOW, Intent::Look)?,
        };
        let mut text = self.path_from(FileCall::ReadLink(named.target()))?;
        text.truncate(
            usize::try_from(room as c_int)
                .ok()
                .filter(|&room| room > 0)
                .ok_or(Errno::Invalid)?,
        );
        self.put_bytes(at, &text).map(|()| text.len() as i64)
    }

    /// A null path stands for the descriptor itself.
    pub(super) fn set_times(
        &self,
        folder: c_long,
        path: c_long,
        flags: c_int,
        stamps: [Stamp; 2],
    ) -> Answer {
        let flags = if path == 0 { AT_EMPTY_PATH } else { flags };
        let named = self.named(folder, path, flags, Intent::Change)?;
        self.file(FileCall::SetTimes(named.target(), stamps))
    }
}

fn stamp(time: timespec) -> Stamp {
    match time.tv_nsec {
        libc::UTIME_OMIT => Stamp::Omit,
        libc::UTIME_NOW => Stamp::Now,
        _ => Stamp::At(to_duration(&time)),
    }
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, [a, b, c, d, e, _]: Arguments) -> Answer {
    const HERE: c_long = AT_FDCWD as c_long;
    let look =
        |folder, path, flags: c_long| caller.named(folder, path, flags as c_int, Intent::Look);
    let change =
        |folder, path, flags: c_long| caller.named(folder, path, flags as c_int, Intent::Change);
    let entry = |folder, path| change(folder, path, AT_SYMLINK_NOFOLLOW.into());
    match number {
        libc::SYS_openat => caller.open(a, b, c, d),
        libc::SYS_statx => caller.put_extended_status(look(a, b, c)?.target(), e),
        libc::SYS_newfstatat => caller.put_status(look(a, b, d)?.target(), c),
        libc::SYS_statfs => caller.put_volume(look(HERE, a, 0)?.target(), b),
        libc::SYS_faccessat => caller.file(FileCall::Access(look(a, b, 0)?.target(), c as u32)),
        libc::SYS_faccessat2 => caller.file(FileCall::Access(look(a, b, d)?.target(), c as u32)),
        libc::SYS_readlinkat => caller.read_link(a, b, c, d),
        libc::SYS_mkdirat => caller.file(FileCall::Make(
            entry(a, b)?.target(),
            libc::S_IFDIR | c as u32 & 0o1777,
        )),
        libc::SYS_mknodat => match c as u32 & libc::S_IFMT {
            0 => caller.file(FileCall::Make(
                entry(a, b)?.target(),
                libc::S_IFREG | c as u32,
            )),
            libc::S_IFREG | libc::S_IFIFO => {
                caller.file(FileCall::Make(entry(a, b)?.target(), c as u32))
            }
            _ => Err(Errno::NotPermitted.into()),
        },
        libc::SYS_symlinkat => {
            caller.file(FileCall::Symlink(&caller.text(a)?, entry(b, c)?.target()))
        }
        libc::SYS_linkat => {
            let stays = if e as c_int & libc::AT_SYMLINK_FOLLOW == 0 {
                AT_SYMLINK_NOFOLLOW
            } else {
                0
            };
            let from = change(a, b, (stays | e as c_int & AT_EMPTY_PATH).into())?;
            caller.file(FileCall::Link(from.target(), entry(c, d)?.target()))
        }
        libc::SYS_unlinkat if c as c_int & libc::AT_REMOVEDIR != 0 => {
            caller.file(FileCall::RemoveFolder(entry(a, b)?.target()))
        }
        libc::SYS_unlinkat => caller.file(FileCall::Unlink(entry(a, b)?.target())),
        libc::SYS_renameat | libc::SYS_renameat2 => {
            let ways = [Renaming::Replace, Renaming::NoReplace, Renaming::Exchange];
            let flags = if number == libc::SYS_renameat2 {
                e as u32
            } else {
                0
            };
            let how = *ways.get(flags as usize).ok_or(Errno::Invalid)?;
            caller.file(FileCall::Rename(
                entry(a, b)?.target(),
                entry(c, d)?.target(),
                how,
            ))
        }
        libc::SYS_fchmodat => caller.file(FileCall::SetMode(change(a, b, 0)?.target(), c as u32)),
        libc::SYS_fchownat => {
            caller.file(FileCall::SetOwner(change(a, b, e)?.target(), owner(c, d)))
        }
        libc::SYS_utimensat => {
            let stamps = caller
                .get_if::<[timespec; 2]>(c)?
                .map_or([Stamp::Now; 2], |times| times.map(stamp));
            caller.set_times(a, b, d as c_int, stamps)
        }
        libc::SYS_truncate => {
            let length = b.try_into().map_err(|_| Errno::Invalid)?;
            caller.file(FileCall::Truncate(change(HERE, a, 0)?.target(), length))
        }
        libc::SYS_chdir => {
            let path = caller.in_real_terms(caller.text(a)?);
            caller.change_folder(Named::Path(None, path, true).target())
        }
        libc::SYS_getcwd => {
            hosted(|| tell(Use::GetFolder));
            let mut path = caller.path_from(FileCall::CurrentFolder)?;
            path.push(0);
            if path.len() > b as usize {
                return Err(Errno::OutOfRange.into());
            }
            caller.put_bytes(a, &path).map(|()| path.len() as i64)
        }
        libc::SYS_umask => caller.file(FileCall::SetMask(a as u32 & 0o777)),
        // As on a file system that has no extended attributes.
        _ if (libc::SYS_setxattr..=libc::SYS_fremovexattr).contains(&number) => {
            Err(Errno::NotSupported.into())
        }
        _ => Err(Stop::IsUnknown),
    }
}
