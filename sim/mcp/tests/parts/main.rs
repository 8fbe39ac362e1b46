//! The peer, the ledger and the rules, against scripted servers in virtual time.

mod over_http;
mod over_stdio;
