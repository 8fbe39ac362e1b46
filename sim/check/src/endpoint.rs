//! The `--url` option.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use http::Uri;

/// An HTTP endpoint on this machine.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub(crate) uri: Uri,
    pub(crate) port: u16,
    hosts: Vec<IpAddr>,
}

impl Endpoint {
    pub(crate) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.hosts
            .iter()
            .map(|&host| SocketAddr::new(host, self.port))
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "expected a URL such as http://127.0.0.1:3000/mcp";
        let uri: Uri = text.trim().parse().map_err(|_| SHAPE)?;
        let (Some(scheme), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(SHAPE);
        };
        if !scheme.eq_ignore_ascii_case("http") {
            return Err("only http:// is supported");
        }
        if authority.as_str().contains('@') {
            return Err("a user name or password in the URL is not supported");
        }
        let host = authority.host();
        // No name is ever resolved, so none can lead off the machine.
        let hosts = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() => vec![address],
            _ if host.eq_ignore_ascii_case("localhost") => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            _ => return Err("the host must be loopback: localhost, 127.0.0.1 or [::1]"),
        };
        let port = match authority.port_u16() {
            Some(port @ 1..) => port,
            None if authority.as_str() == host => 80,
            _ => return Err("the port must be between 1 and 65535"),
        };
        Ok(Self { uri, port, hosts })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uri.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_accepted() {
        for (url, first) in [
            ("http://127.0.0.1:3000/mcp", "127.0.0.1:3000"),
            (" HTTP://LocalHost/mcp?a=1 ", "127.0.0.1:80"),
            ("http://[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(
                url.parse::<Endpoint>()
                    .unwrap()
                    .addresses()
                    .next()
                    .unwrap()
                    .to_string(),
                first
            );
        }
    }

    #[test]
    fn anything_else_is_refused_with_its_reason() {
        for (url, reason) in [
            ("http://example.invalid/mcp", "loopback"),
            ("http://localhost.invalid/mcp", "loopback"),
            ("http://0.0.0.0:3000/mcp", "loopback"),
            ("http://localhost@example.invalid/", "user name"),
            ("https://localhost/mcp", "only http"),
            ("localhost:3000", "such as"),
            ("http://localhost:0/", "port"),
            ("http://localhost:70000/", "port"),
        ] {
            assert!(
                url.parse::<Endpoint>().unwrap_err().contains(reason),
                "{url}"
            );
        }
    }
}
