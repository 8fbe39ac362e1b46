//! Calls on descriptors and names, as plain data with no pointers and no libc types.

use std::net::{IpAddr, Shutdown, SocketAddr};
use std::ops::{BitAnd, BitOr};
use std::time::Duration;

use crate::file_call::{Entry, FileCall, Lock, Status};
use crate::host::Clock;
use crate::process_call::{Action, Delivery, Pid, ProcessCall};

/// A simulated descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fd(pub i32);

impl Fd {
    /// No real descriptor is this high. See also [`low_descriptors`](crate::low_descriptors).
    pub const FIRST: i32 = 1 << 30;
    /// Takes every write and never becomes ready, without troubling the host.
    pub const INERT: Self = Self(i32::MAX);

    /// Whether the real kernel owns it.
    pub fn is_real(self) -> bool {
        self.0 < Self::FIRST && !crate::low_descriptors().contains(&self.0)
    }
}

macro_rules! errors {
    ($($name:ident = $number:literal,)*) => {
        /// Why a call failed. Each has its number on Linux.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each is the errno of that meaning")]
        pub enum Errno {
            $($name = $number,)*
        }

        /// One that has no variant is taken for an I/O error.
        impl From<std::io::Error> for Errno {
            fn from(error: std::io::Error) -> Self {
                match error.raw_os_error() {
                    $(Some($number) => Self::$name,)*
                    _ => Self::Io,
                }
            }
        }
    };
}

errors! {
    NotPermitted = 1,
    NoEntry = 2,
    NoProcess = 3,
    Interrupted = 4,
    Io = 5,
    NoDevice = 6,
    ListTooLong = 7,
    NotExecutable = 8,
    BadDescriptor = 9,
    NoChild = 10,
    WouldBlock = 11,
    NoMemory = 12,
    Denied = 13,
    Fault = 14,
    Busy = 16,
    Exists = 17,
    CrossesDevices = 18,
    WrongDevice = 19,
    NotAFolder = 20,
    IsAFolder = 21,
    Invalid = 22,
    TooManyFiles = 24,
    NotATerminal = 25,
    FileTooLarge = 27,
    NoSpace = 28,
    CannotSeek = 29,
    BrokenPipe = 32,
    OutOfRange = 34,
    NameTooLong = 36,
    NoSuchCall = 38,
    NotEmpty = 39,
    Loop = 40,
    NotASocket = 88,
    NeedsAddress = 89,
    MessageTooLong = 90,
    WrongProtocol = 91,
    NoSuchOption = 92,
    ProtocolNotSupported = 93,
    NotSupported = 95,
    FamilyNotSupported = 97,
    AddressInUse = 98,
    AddressNotAvailable = 99,
    NetworkDown = 100,
    NetworkUnreachable = 101,
    ConnectionAborted = 103,
    ConnectionReset = 104,
    AlreadyConnected = 106,
    NotConnected = 107,
    TimedOut = 110,
    ConnectionRefused = 111,
    AlreadyInProgress = 114,
    InProgress = 115,
}

impl From<Errno> for std::io::Error {
    fn from(errno: Errno) -> Self {
        Self::from_raw_os_error(errno as i32)
    }
}

/// An address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the system's")]
pub enum Family {
    Ipv4,
    Ipv6,
    Unix,
}

/// Whether a socket carries a stream of bytes or whole messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names are the system's")]
pub enum SocketKind {
    Stream,
    Datagram,
}

/// Where a socket is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// An IP address and a port.
    Inet(SocketAddr),
    /// A path; or an abstract name, which starts with a zero byte; or nothing.
    Unix(Vec<u8>),
}

/// A socket option. Every value is a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the system's")]
pub enum SocketOption {
    ReuseAddress,
    ReusePort,
    Ipv6Only,
    /// Seconds, or -1 for off.
    Linger,
    /// Microseconds, or 0 for none.
    ReceiveTimeout,
    SendTimeout,
    ReceiveBuffer,
    SendBuffer,
    Error,
    IsListening,
    /// 1 for a stream and 2 for datagrams.
    Kind,
    Family,
    Protocol,
    /// One that changes nothing in a simulation, and is only remembered.
    Other {
        level: i32,
        name: i32,
        default: i64,
    },
}

/// What a descriptor is ready for, in the bits that `poll` and `epoll` share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Readiness(pub u32);

#[allow(missing_docs, reason = "the names are the system's")]
impl Readiness {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(0x1);
    pub const WRITE: Self = Self(0x4);
    pub const ERROR: Self = Self(0x8);
    pub const HANG_UP: Self = Self(0x10);
    pub const INVALID: Self = Self(0x20);
    pub const READ_HANG_UP: Self = Self(0x2000);
    pub const ONE_SHOT: Self = Self(1 << 30);
    pub const EDGE: Self = Self(1 << 31);
    pub const ALL: Self = Self(0x201D);

    /// Whether the two have a bit in common.
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// These bits if `condition` holds, and otherwise none.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for Readiness {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Readiness {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// One entry of a call to `poll`.
#[derive(Clone, Copy, Debug)]
pub struct Polled {
    /// Negative to be passed over.
    pub fd: Fd,
    /// What the caller waits for.
    pub interest: Readiness,
    /// The answer.
    pub ready: Readiness,
}

/// What `epoll_ctl` does, with the interest and the token.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names are the system's")]
pub enum EpollChange {
    Add(Readiness, u64),
    Modify(Readiness, u64),
    Remove,
}

/// Where received bytes go.
pub trait Sink {
    /// How many more bytes fit.
    fn room(&self) -> usize;
    /// Appends bytes, which must fit.
    fn put(&mut self, bytes: &[u8]);
}

/// What the control messages of a datagram say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Control {
    /// The type of service, or the traffic class, which holds the ECN bits.
    pub class: Option<u8>,
    /// The local address that it is sent from, or was sent to.
    pub local: Option<IpAddr>,
}

/// When a timer next expires, and how often after that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expiry {
    /// Zero if it is not set.
    pub after: Duration,
    /// Zero if it expires once.
    pub every: Duration,
}

/// A call that a host carries out. Every descriptor that one makes is closed by an `exec`.
#[allow(missing_docs, reason = "each is the system call of that name")]
pub enum Call<'a> {
    Socket {
        family: Family,
        kind: SocketKind,
        nonblocking: bool,
    },
    SocketPair {
        kind: SocketKind,
        nonblocking: bool,
    },
    Bind(Fd, Address),
    Listen(Fd, u32),
    Accept {
        fd: Fd,
        nonblocking: bool,
    },
    Connect(Fd, Address),
    LocalAddress(Fd),
    PeerAddress(Fd),
    Shutdown(Fd, Shutdown),
    Send {
        fd: Fd,
        bytes: &'a [u8],
        to: Option<Address>,
        control: Control,
        dont_wait: bool,
    },
    Receive {
        fd: Fd,
        sink: &'a mut dyn Sink,
        peek: bool,
        dont_wait: bool,
        wait_for_all: bool,
    },
    SetOption(Fd, SocketOption, i64),
    GetOption(Fd, SocketOption),
    /// How many bytes are waiting to be read.
    Unread(Fd),
    SetNonblocking(Fd, bool),
    /// Its access mode and status flags, as `F_GETFL` gives them.
    Flags(Fd),
    /// Returns whether it was closed by an `exec` before.
    CloseOnExec(Fd, Option<bool>),
    /// The copy has at least this number. It is also asked of real descriptors, which
    /// `NotSupported` leaves to libc.
    Duplicate(Fd, i32),
    /// The second is closed, and becomes a copy of the first.
    Replace(Fd, Fd),
    Close(Fd),
    /// Every descriptor from the first to the second is closed, now or by an `exec`.
    CloseRange {
        range: [Fd; 2],
        at_exec: bool,
    },
    Pipe {
        nonblocking: bool,
    },
    /// Returns how much it holds, after setting that.
    PipeSize(Fd, Option<usize>),
    Timer {
        clock: Clock,
        nonblocking: bool,
    },
    /// Returns what it was set to before.
    SetTimer {
        fd: Fd,
        expiry: Option<Expiry>,
        is_absolute: bool,
    },
    EventFd {
        count: u64,
        is_semaphore: bool,
        nonblocking: bool,
    },
    EpollCreate,
    EpollControl {
        epoll: Fd,
        fd: Fd,
        change: EpollChange,
    },
    EpollWait {
        epoll: Fd,
        room: usize,
        timeout: Option<Duration>,
    },
    Poll {
        entries: &'a mut [Polled],
        timeout: Option<Duration>,
    },
    /// A signal's handler has written to a real descriptor, as tokio's does to its pipe.
    SignalPipeWrite,
    Resolve(&'a str),
    File(FileCall<'a>),
    Process(ProcessCall<'a>),
}

/// What a call gives back.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    /// A descriptor, a count or a value.
    Number(i64),
    /// Two descriptors.
    Pair(Fd, Fd),
    /// A new descriptor or a message's whole length, and whom it is from.
    From(i64, Option<Address>),
    /// A datagram's whole length, whom it is from, and the control messages that were asked for.
    Datagram(i64, Address, Control),
    /// The bytes are meant for stdout or stderr, and are the caller's to print.
    Console,
    /// What a timer was set to.
    Expiry(Expiry),
    /// What is known of a file.
    Status(Box<Status>),
    /// A path, or the target of a link.
    Path(Vec<u8>),
    /// The next part of a listing.
    Entries(Vec<Entry>),
    /// A lock that stands in the way, and whose it is.
    Lock(Lock, Pid),
    /// A child that has changed state, and its wait status.
    Child(Pid, i32),
    /// What a signal did before.
    Action(Action),
    /// A signal to handle.
    Signal(Delivery),
    /// The calling thread is gone: its process has died, or has run another program.
    Gone {
        /// Its other threads live on.
        only_the_thread: bool,
    },
    /// What is ready, and its token.
    Events(Vec<(Readiness, u64)>),
    /// What a name resolves to.
    Addresses(Vec<IpAddr>),
}

impl Reply {
    /// Success, and nothing more.
    pub const DONE: Self = Self::Number(0);

    /// What the system call would return.
    pub fn number(&self) -> i64 {
        match self {
            Self::Number(number) | Self::From(number, _) | Self::Datagram(number, ..) => *number,
            Self::Events(events) => events.len() as i64,
            _ => 0,
        }
    }
}
