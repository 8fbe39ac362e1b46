use http::Uri;
use http::uri::Authority;

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

/// Where an HTTP server's endpoint is, and who may reach it.
///
/// By default it is `/mcp`, and both `Host` and any `Origin` must name `localhost`, `127.0.0.1` or `[::1]`, on any port. That
/// keeps a web page from reaching a local server by rebinding its own name.
#[derive(Clone, Debug)]
#[must_use]
pub struct HttpOptions {
    pub(super) path: String,
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl Default for HttpOptions {
    fn default() -> Self {
        Self {
            path: "/mcp".to_owned(),
            hosts: Vec::new(),
            origins: Vec::new(),
        }
    }
}

impl HttpOptions {
    /// Moves the endpoint.
    pub fn path(mut self, path: &str) -> Self {
        self.path = format!("/{}", path.trim_start_matches('/'));
        self
    }

    /// Also accepts this `Host`: a name on any port, or `name:port`.
    pub fn allow_host(mut self, host: &str) -> Self {
        self.hosts.push(host.to_owned());
        self
    }

    /// Also accepts exactly this `Origin`, such as `https://app.example`.
    pub fn allow_origin(mut self, origin: &str) -> Self {
        self.origins.push(origin.trim_end_matches('/').to_owned());
        self
    }

    pub(super) fn allows_host(&self, host: &str) -> bool {
        host_name(host).is_some_and(|name| {
            is_loopback(&name)
                || self.hosts.iter().any(|allowed| {
                    allowed.eq_ignore_ascii_case(&name) || allowed.eq_ignore_ascii_case(host)
                })
        })
    }

    pub(super) fn allows_origin(&self, origin: &str) -> bool {
        let local = |uri: Uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri
                    .authority()
                    .and_then(|authority| host_name(authority.as_str()))
                    .is_some_and(|name| is_loopback(&name))
        };
        self.origins
            .iter()
            .any(|allowed| allowed.eq_ignore_ascii_case(origin))
            || origin.parse().is_ok_and(local)
    }
}

fn host_name(authority: &str) -> Option<String> {
    let parsed: Authority = authority
        .parse()
        .ok()
        .filter(|_| !authority.contains('@'))?;
    Some(parsed.host().to_owned())
}

fn is_loopback(name: &str) -> bool {
    LOOPBACK
        .iter()
        .any(|loopback| loopback.eq_ignore_ascii_case(name))
}
