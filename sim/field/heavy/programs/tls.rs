//! An echo over tokio-rustls.

#![allow(
    deprecated,
    reason = "rustls prefers aws-lc, which takes minutes longer to build than ring"
)]

use std::sync::Arc;

use field_kit::{Fallible, lab};
use lastorders::Stop;
use rcgen::{CertificateParams, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const ADDRESS: &str = "localhost:443";
/// PKCS #8 for an Ed25519 key, up to its 32 bytes.
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// Ed25519 signs with no randomness, so both ends can make the same certificate.
fn identity() -> (CertificateDer<'static>, PrivateKeyDer<'static>) {
    let key = PrivatePkcs8KeyDer::from([KEY_PREFIX, &[7; 32]].concat());
    let settings = CertificateParams::new(["localhost".into()]).unwrap();
    let certificate = settings
        .self_signed(&KeyPair::try_from(&key).unwrap())
        .unwrap();
    (certificate.into(), key.into())
}

async fn server(stop: Stop) -> Fallible {
    let (certificate, key) = identity();
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    let (acceptor, listener) = (
        TlsAcceptor::from(Arc::new(config)),
        TcpListener::bind(ADDRESS).await?,
    );
    let stream = tokio::select! {
        accepted = listener.accept() => accepted?.0,
        () = stop => return Ok(()),
    };
    let (mut reader, mut writer) = split(acceptor.accept(stream).await?);
    copy(&mut reader, &mut writer).await?;
    Ok(writer.shutdown().await?)
}

async fn client() -> Fallible {
    let mut roots = RootCertStore::empty();
    roots.add(identity().0)?;
    let config = ClientConfig::builder()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let (connector, stream) = (
        TlsConnector::from(Arc::new(config)),
        TcpStream::connect(ADDRESS).await?,
    );
    let (mut stream, mut heard) = (
        connector.connect("localhost".try_into()?, stream).await?,
        String::new(),
    );
    stream.write_all(b"hello").await?;
    stream.shutdown().await?;
    stream.read_to_string(&mut heard).await?;
    assert_eq!(heard, "hello");
    Ok(())
}

#[test]
fn an_echo() {
    crate::repeat::clean_twice(lab(), server, client);
}
