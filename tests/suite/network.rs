//! Proxies, private certificate authorities and redirects.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;

use crate::support::*;

/// Serves the model over TLS, after `greet` has had the plain connection. Returns the port and the CA.
fn serve_tls(model: &Model, greet: fn(&mut TcpStream)) -> (u16, String) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (authority, key) =
        (CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
    let certificate =
        CertificateParams::new(["localhost".into(), "model.test".into()]).unwrap().signed_by(&key, &authority).unwrap();
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = Arc::new(
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key)
            .unwrap(),
    );
    let (listener, model) = (TcpListener::bind("127.0.0.1:0").unwrap(), model.clone());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            greet(&mut connection);
            serve_connection(
                &model,
                rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), connection),
            );
        }
    });
    (port, authority.pem())
}

#[test]
fn a_private_ca_works_once_it_is_named() {
    let model = Model::playing([]);
    let (port, authority) = serve_tls(&model, |_| {});
    let desk = || Desk::new().with("KITTY_BASE_URL", format!("https://localhost:{port}/v1"));
    desk().run(&model, &["ask"]).fails(1, "set KITTY_CA_FILE");
    assert_eq!(model.count(), 0);
    for variable in ["KITTY_CA_FILE", "SSL_CERT_FILE"] {
        let desk = desk().with(variable, "ca.pem");
        desk.write("ca.pem", &authority);
        assert_eq!(desk.run(&model, &["ask"]).ok().out, "ALL-DONE\n");
    }
}

#[test]
fn https_goes_through_the_proxy_variable() {
    let model = Model::playing([]);
    let (port, authority) = serve_tls(&model, |connection| {
        let head: Vec<_> =
            BufReader::new(&*connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "CONNECT model.test:443 HTTP/1.1");
        connection.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    });
    let desk = Desk::new().with("KITTY_BASE_URL", "https://model.test/v1").with("KITTY_CA_FILE", "ca.pem");
    desk.write("ca.pem", authority);
    desk.with("HTTPS_PROXY", format!("http://127.0.0.1:{port}")).run(&model, &["ask"]).ok();
}

#[test]
fn http_goes_through_the_proxy_variable_except_to_loopback() {
    let (proxy, local) = (Model::playing([]), Model::playing([]));
    let desk = Desk::new().with("http_proxy", &proxy.url);
    desk.run(&local, &["ask"]).ok();
    desk.with("KITTY_BASE_URL", "http://model.test/v1?api-version=1").run(&proxy, &["ask"]).ok();
    assert_eq!((local.count(), proxy.count()), (1, 1));
    assert_eq!(proxy.last().line, "POST http://model.test/v1/chat/completions?api-version=1");
}

#[test]
fn a_redirect_does_not_carry_the_key_away() {
    let elsewhere = Model::playing([]);
    let moved =
        Reply { headers: vec![("location", format!("{}/v1/messages", elsewhere.url))], ..Reply::error(302, "") };
    Desk::on("anthropic").run(&Model::playing([moved]), &["ask"]).fails(1, "the server redirects to");
    assert_eq!(elsewhere.count(), 0);
}
