//! Setting and reading socket options.

use lastorders_os::{Errno, Family, SocketKind, SocketOption};

use super::Kernel;
use super::files::FileId;
use super::socket::Socket;

/// Linux's numbers for protocols, which are also the levels of their options.
const TCP: i32 = 6;
const UDP: i32 = 17;
const SOCKET_LEVEL: i32 = 1;
/// Linux doubles a buffer's size, within these bounds.
const LEAST_RECEIVE_BUFFER: i64 = 2_304;
const LEAST_SEND_BUFFER: i64 = 4_608;
const LARGEST_BUFFER: i64 = 425_984;

impl Socket {
    fn protocol(&self) -> i32 {
        match (self.family, self.kind) {
            (Family::Unix, _) => 0,
            (_, SocketKind::Stream) => TCP,
            (_, SocketKind::Datagram) => UDP,
        }
    }

    fn check_has(&self, option: SocketOption) -> Result<(), Errno> {
        match (option, self.family) {
            (
                SocketOption::Other {
                    level: SOCKET_LEVEL,
                    ..
                },
                _,
            ) => Ok(()),
            (SocketOption::Other { .. } | SocketOption::Ipv6Only, Family::Unix) => {
                Err(Errno::NotSupported)
            }
            (SocketOption::Ipv6Only, Family::Ipv4) => Err(Errno::NoSuchOption),
            (
                SocketOption::Other {
                    level: level @ (TCP | UDP),
                    ..
                },
                _,
            ) if level != self.protocol() => Err(Errno::NoSuchOption),
            _ => Ok(()),
        }
    }
}

impl Kernel {
    pub(super) fn set_option(
        &mut self,
        file: FileId,
        option: SocketOption,
        value: i64,
    ) -> Result<(), Errno> {
        let socket = self.socket_mut(file)?;
        socket.check_has(option)?;
        let doubled = |least| value.saturating_mul(2).clamp(least, LARGEST_BUFFER);
        let value = match option {
            SocketOption::ReceiveBuffer => doubled(LEAST_RECEIVE_BUFFER),
            SocketOption::SendBuffer => doubled(LEAST_SEND_BUFFER),
            SocketOption::Ipv6Only if socket.local.is_some() => return Err(Errno::Invalid),
            SocketOption::ReuseAddress | SocketOption::ReusePort | SocketOption::Ipv6Only => {
                (value != 0).into()
            }
            _ => value,
        };
        socket.options.retain(|(known, _)| *known != option);
        socket.options.push((option, value));
        Ok(())
    }

    pub(super) fn get_option(&mut self, file: FileId, option: SocketOption) -> Result<i64, Errno> {
        let buffer = match self.socket(file)?.kind {
            SocketKind::Stream => self.network.buffer,
            SocketKind::Datagram => super::datagram::RECEIVE_BUFFER,
        } as i64;
        let socket = self.socket_mut(file)?;
        socket.check_has(option)?;
        Ok(match option {
            SocketOption::Error => socket.error.take().map_or(0, |errno| errno as i64),
            SocketOption::IsListening => socket.is_listening().into(),
            SocketOption::Kind => socket.kind as i64 + 1,
            SocketOption::Family => [2, 10, 1][socket.family as usize],
            SocketOption::Protocol => socket.protocol().into(),
            SocketOption::ReceiveBuffer | SocketOption::SendBuffer
                if socket.option(option) == 0 =>
            {
                buffer
            }
            _ => socket.option(option),
        })
    }
}
