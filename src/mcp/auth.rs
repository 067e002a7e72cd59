//! OAuth for remote servers: signing in through the browser, and keeping the tokens.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession, ClientCredentialsConfig,
    CredentialRefreshGuard, CredentialStore, JwtSigningAlgorithm, OAuthClientConfig, StoredCredentials,
    WWWAuthenticateParams,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::runtime::Handle;

use crate::config::Paths;
use crate::config::mcp::{OAuth, Server, Spec};
use crate::util::{fs, text};

const LONGEST_SIGN_IN: Duration = Duration::from_mins(5);
/// Browsers open connections that they never use.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{0} needs the user to sign in, with `/mcp login {0}` or `kitty mcp login {0}`")]
pub struct NeedsLogin(String);

/// One server's file. It goes by the address, so that no other server of the same name is sent its tokens.
#[derive(Clone)]
struct Wallet(PathBuf);

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Contents {
    credentials: Option<StoredCredentials>,
    /// From registering.
    client_secret: Option<String>,
    /// The server's last refusal, which says what to sign in to, and for which scopes.
    challenge: Option<String>,
}

impl Wallet {
    fn of(paths: &Paths, spec: &Spec) -> Self {
        let digest = Sha256::digest(spec.url.as_deref().unwrap_or_default());
        let name = String::from_iter(digest.iter().take(16).map(|byte| format!("{byte:02x}")));
        Self(paths.home.join("mcp/tokens").join(name + ".json"))
    }

    fn read(&self) -> Contents {
        std::fs::read(&self.0).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    fn change(&self, change: impl FnOnce(&mut Contents)) -> Result<(), AuthError> {
        let mut contents = self.read();
        change(&mut contents);
        let write = || {
            fs::create_private_dir(self.0.parent().unwrap_or(&self.0))?;
            fs::replace(&self.0, &serde_json::to_vec(&contents)?, fs::PRIVATE)
        };
        write().map_err(|error| AuthError::CredentialStoreError(format!("cannot save {}: {error}", self.0.display())))
    }
}

#[async_trait::async_trait]
impl CredentialStore for Wallet {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.change(|contents| contents.credentials = Some(credentials))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.change(|contents| contents.credentials = None)
    }

    /// A refresh token may be good for one use, so two kitties must not both spend it.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let path = self.0.clone();
        let locked = tokio::task::spawn_blocking(move || fs::lock_folder(path.parent().unwrap_or(&path))).await;
        Ok(locked.ok().and_then(Result::ok).map(CredentialRefreshGuard::new))
    }
}

async fn blank_manager(wallet: &Wallet, spec: &Spec) -> Result<AuthorizationManager> {
    let url = spec.url.as_deref().context("only a server with a url is signed in to")?;
    // The person has named this server, and a company's sign-in is often on its own network.
    let mut manager = AuthorizationManager::new_allowing_private_addresses(url).await?;
    manager.set_credential_store(wallet.clone());
    Ok(manager)
}

/// With whatever tokens there are, or can be had without the person.
pub(super) async fn manager(paths: &Paths, spec: &Spec) -> Result<AuthorizationManager> {
    let (wallet, oauth) = (Wallet::of(paths, spec), spec.oauth.clone().unwrap_or_default());
    let (mut manager, contents) = (blank_manager(&wallet, spec).await?, wallet.read());
    if contents.credentials.is_some() || oauth.client_credentials {
        manager.set_metadata(manager.resolve_metadata_from_challenge(contents.challenge.as_deref()).await?.metadata);
    }
    if oauth.client_credentials {
        let client = as_itself(oauth, spec.url.clone())?;
        manager.validate_client_credentials_metadata(&client)?;
        manager.configure_client_credentials(&client)?;
        // Its future cannot move between threads.
        let exchange =
            move || Handle::current().block_on(manager.exchange_client_credentials(&client)).map(|_| manager);
        return Ok(tokio::task::spawn_blocking(exchange).await??);
    } else if manager.initialize_from_store().await?
        && let Some((known, secret)) = contents.credentials.zip(oauth.client_secret.or(contents.client_secret))
    {
        manager
            .configure_client(OAuthClientConfig::new(known.client_id, "http://localhost").with_client_secret(secret))?;
    }
    Ok(manager)
}

fn as_itself(oauth: OAuth, resource: Option<String>) -> Result<ClientCredentialsConfig> {
    let client_id = oauth.client_id.context("clientCredentials needs a clientId")?;
    let scopes = Vec::from_iter(oauth.scopes.iter().flat_map(|scopes| scopes.split_whitespace()).map(String::from));
    let Some(key) = oauth.private_key else {
        let client_secret = oauth.client_secret.context("clientCredentials needs a clientSecret or a privateKey")?;
        return Ok(ClientCredentialsConfig::ClientSecret { client_id, client_secret, scopes, resource });
    };
    // No RSA key is as short as an elliptic one.
    let signing_algorithm = if key.len() < 500 { JwtSigningAlgorithm::ES256 } else { JwtSigningAlgorithm::RS256 };
    Ok(ClientCredentialsConfig::PrivateKeyJwt {
        client_id,
        signing_key: key.into(),
        signing_algorithm,
        token_endpoint_audience: None,
        scopes,
        resource,
    })
}

pub(super) fn needs_login(paths: &Paths, name: &str, spec: &Spec, challenge: &str) -> anyhow::Error {
    if spec.headers.keys().any(|header| header.eq_ignore_ascii_case("authorization")) {
        return anyhow!("{name} has refused its Authorization header; check that in its settings");
    }
    let noted = Wallet::of(paths, spec).change(|contents| contents.challenge = Some(challenge.into()));
    noted.map_or_else(Into::into, |()| NeedsLogin(name.into()).into())
}

/// `visit` is to get the person's browser to the address that it is given.
pub async fn log_in(paths: &Paths, server: &Server, visit: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let spec = server.spec.expanded()?;
    let (wallet, oauth) = (Wallet::of(paths, &spec), spec.oauth.clone().unwrap_or_default());
    let (mut manager, contents) = (blank_manager(&wallet, &spec).await?, wallet.read());
    let metadata = manager.resolve_metadata_from_challenge(contents.challenge.as_deref()).await?.metadata;
    let takes_documents =
        metadata.additional_fields.get("client_id_metadata_document_supported").is_some_and(|takes| takes == true);
    manager.set_metadata(metadata);

    let listener = TcpListener::bind(("127.0.0.1", oauth.callback_port.unwrap_or_default()))
        .await
        .context("cannot listen on its callbackPort")?;
    let home = format!("http://localhost:{}", listener.local_addr()?.port());
    let mut request = AuthorizationRequest::new(format!("{home}/callback"));
    let base = Url::parse(spec.url.as_deref().unwrap_or_default())?;
    let asked_for = contents.challenge.and_then(|challenge| WWWAuthenticateParams::parse(&challenge, &base).scope);
    request.scopes =
        match oauth.scopes.into_iter().chain(asked_for).reduce(|own, asked_for| format!("{own} {asked_for}")) {
            Some(scopes) => scopes.split_whitespace().map(String::from).collect(),
            None => manager.select_scopes(None, &[]),
        };
    // A step up must not give away what was granted before.
    request.scopes.extend(contents.credentials.into_iter().flat_map(|known| known.granted_scopes));
    request.scopes.sort();
    request.scopes.dedup();
    request.client_metadata_url = oauth.client_metadata_url.filter(|_| takes_documents);
    (request.client_id, request.client_secret) = (oauth.client_id, oauth.client_secret);
    let mut registered_secret = None;
    if request.client_id.is_none() && request.client_metadata_url.is_none() {
        let scopes = Vec::from_iter(request.scopes.iter().map(String::as_str));
        let client = manager.register_client("kitty", &request.redirect_uri, &scopes).await;
        let client = client.context("it did not let kitty register; give it a client id (--client-id)")?;
        registered_secret = client.client_secret.clone();
        (request.client_id, request.client_secret) = (Some(client.client_id), client.client_secret);
    }
    let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
    visit(session.get_authorization_url())?;
    let path = tokio::time::timeout(LONGEST_SIGN_IN, callback(&listener))
        .await
        .context("nobody signed in within five minutes")??;
    let answer = Url::parse(&format!("{home}{path}"))?;
    let refusal =
        Vec::from_iter(answer.query_pairs().filter(|(name, _)| name.starts_with("error")).map(|(_, words)| words));
    ensure!(refusal.is_empty(), "the sign-in was refused: {}", text::headline(&refusal.join(", "), 300));
    session.handle_callback_url(answer.as_str()).await?;
    Ok(wallet.change(|contents| contents.client_secret = registered_secret)?)
}

/// Says whether there was anything to forget.
pub fn log_out(paths: &Paths, server: &Server) -> Result<bool> {
    Ok(std::fs::remove_file(Wallet::of(paths, &server.spec.expanded()?).0).is_ok())
}

/// The path and query that the browser is sent back with.
async fn callback(listener: &TcpListener) -> Result<String> {
    loop {
        let (mut browser, mut line) = (listener.accept().await?.0, String::new());
        tokio::time::timeout(LONGEST_SILENCE, BufReader::new((&mut browser).take(64 << 10)).read_line(&mut line))
            .await
            .ok();
        if let Some(path) = line.split(' ').nth(1).filter(|path| path.starts_with("/callback?")) {
            let page = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\nYou can go back to kitty now.\n";
            browser.write_all(page.as_bytes()).await.ok();
            return Ok(path.into());
        }
    }
}
