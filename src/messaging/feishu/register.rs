//! Making an app by a QR code, which is OAuth's flow for devices.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use reqwest::header::CONTENT_TYPE;

use crate::messaging::Settings;
use crate::messaging::wire::{self, Wire, word};
use crate::util::text::percent_encoded;

const ACCOUNTS: [&str; 2] = ["https://accounts.feishu.cn", "https://accounts.larksuite.com"];
const LARK_ROOT: &str = "https://open.larksuite.com";

pub struct App {
    pub id: String,
    pub secret: String,
    pub root: String,
    /// Whoever scanned the code.
    pub user: String,
}

/// `show` is given what the code is to hold.
pub async fn register(settings: &Settings, show: impl FnOnce(&str) -> Result<()>) -> Result<App> {
    let mut wire = Wire::new(ACCOUNTS[0], &settings.feishu, settings)?;
    let mut root = settings.feishu.api_base_url.clone().unwrap_or(super::USUAL_ROOT.into());
    wire.root = wire.root.replacen("://open.", "://accounts.", 1);
    let ask = async |wire: &Wire, form: &str| {
        let request = wire.client.post(format!("{}/oauth/v1/app/registration", wire.root));
        wire::ask(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.to_owned()))
            .await
            .map(|(_, said)| said)
    };
    let methods = ask(&wire, "action=init").await?["supported_auth_methods"].take();
    ensure!(
        methods.as_array().is_some_and(|all| all.contains(&"client_secret".into())),
        "Feishu offers no set-up by QR code"
    );
    let begun =
        ask(&wire, "action=begin&archetype=PersonalAgent&auth_method=client_secret&request_user_info=open_id").await?;
    ensure!(begun["device_code"].is_string(), "Feishu has given no code");
    show(&word(&begun["verification_uri_complete"]))?;
    let seconds = |field: &str, usual| Duration::from_secs(begun[field].as_u64().unwrap_or(usual).min(3600));
    let (mut pause, until) = (seconds("interval", 5), Instant::now() + seconds("expires_in", 600));
    while Instant::now() < until {
        let said =
            ask(&wire, &format!("action=poll&device_code={}", percent_encoded(&word(&begun["device_code"])))).await?;
        if said["user_info"]["tenant_brand"] == "lark" && wire.root == ACCOUNTS[0] {
            (wire.root, root) = (ACCOUNTS[1].into(), LARK_ROOT.into());
        } else if !["authorization_pending", "slow_down"].iter().any(|error| said["error"] == *error)
            && said["client_secret"].is_null()
        {
            bail!("Feishu says {} {}", word(&said["error"]), word(&said["error_description"]));
        }
        if said["client_secret"].is_string() {
            return Ok(App {
                id: word(&said["client_id"]),
                secret: word(&said["client_secret"]),
                root,
                user: word(&said["user_info"]["open_id"]),
            });
        }
        pause += Duration::from_secs(if said["error"] == "slow_down" { 5 } else { 0 });
        tokio::time::sleep(pause).await;
    }
    bail!("the code was not scanned in time")
}
