//! Calls on descriptors and names, as plain data with no pointers and no libc types.

use std::net::{IpAddr, Shutdown, SocketAddr};
use std::ops::{BitAnd, BitOr};
use std::time::Duration;

/// A simulated descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fd(pub i32);

impl Fd {
    /// No real descriptor is this high, so one comparison tells the two kinds apart.
    pub const FIRST: i32 = 1 << 30;
    /// Takes every write and never becomes ready, without troubling the host.
    pub const INERT: Self = Self(i32::MAX);

    /// Whether the real kernel owns it.
    pub fn is_real(self) -> bool {
        self.0 < Self::FIRST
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
    };
}

errors! {
    NotPermitted = 1,
    NoEntry = 2,
    BadDescriptor = 9,
    WouldBlock = 11,
    Exists = 17,
    Invalid = 22,
    TooManyFiles = 24,
    BrokenPipe = 32,
    Loop = 40,
    NotASocket = 88,
    NeedsAddress = 89,
    MessageTooLong = 90,
    WrongProtocol = 91,
    NoSuchOption = 92,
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

/// A call that a host carries out.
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
    IsNonblocking(Fd),
    /// Also asked of real descriptors, which `NotSupported` leaves to libc.
    Duplicate(Fd),
    Close(Fd),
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
    /// Fails with `NoEntry` unless a simulated socket has this path.
    FindPath {
        path: &'a [u8],
        unlinks: bool,
    },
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
            Self::Number(number) | Self::From(number, _) => *number,
            Self::Events(events) => events.len() as i64,
            Self::Pair(..) | Self::Addresses(_) => 0,
        }
    }
}
