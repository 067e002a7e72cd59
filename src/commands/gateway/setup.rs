//! `kitty gateway setup`. A secret is read from the terminal or from standard input, and never from an argument.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use serde_json::json;

use crate::commands::{Input, Invocation};
use crate::messaging::{Service, Settings, feishu, wechat};
use crate::runtime::Runtime;
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    channel: Option<Service>,
    /// For Feishu: an app that you have made, in place of the QR code
    #[arg(long, value_name = "ID")]
    app_id: Option<String>,
}

pub(super) async fn run(Args { channel, app_id }: Args, runtime: &Runtime, call: &mut Invocation<'_>) -> Result<()> {
    ensure!(call.input != Input::None, "run `kitty gateway setup` in a shell");
    let names = Service::ALL.map(Service::name).join(", ");
    let service = match channel {
        Some(service) => service,
        None => {
            let name = call.ask(&format!("Which of {names}?"), &format!("name one of {names}"))?;
            clap::ValueEnum::from_str(&name, true).ok().with_context(|| format!("there are {names}"))?
        }
    };
    let (settings, paths, input) = (Settings::load(&runtime.config)?, call.paths.clone(), call.input);
    let typed_app = |id: &str| {
        Settings::save(&paths, "feishu", &[("app_id", id), ("token", &secret("The app's secret", input)?)])
            .map(|()| String::new())
    };
    let owner = match (service, app_id) {
        (Service::Telegram, _) => {
            Settings::save(&paths, "telegram", &[("token", &secret("The token from BotFather", input)?)])
                .map(|()| String::new())?
        }
        (Service::Feishu, Some(id)) => typed_app(&id)?,
        (Service::Feishu, None) => match feishu::register(&settings, show_code).await {
            Ok(app) => Settings::save(
                &paths,
                "feishu",
                &[("app_id", &app.id), ("token", &app.secret), ("api_base_url", &app.root)],
            )
            .map(|()| app.user)?,
            Err(error) => typed_app(&call.ask(
                &format!("That did not work: {error:#}.\nThe id of an app of your own:"),
                &format!("{error:#}; use --app-id"),
            )?)?,
        },
        (Service::Wechat, _) => {
            let login =
                wechat::log_in(&settings, show_code, || secret("The digits that your phone shows", input)).await?;
            Settings::save(&paths, "wechat", &[("token", &login.token), ("api_base_url", &login.root)])
                .map(|()| login.user)?
        }
        (Service::Slack | Service::Discord | Service::FeishuWebhook, _) => {
            let address = secret("The webhook's address", input)?;
            ensure!(address.starts_with("http"), "a webhook's address starts with https://");
            Settings::save(&paths, "webhooks", &[(service.name().trim_end_matches("-webhook"), &address)])
                .map(|()| String::new())?
        }
    };
    let postbox = runtime.postbox();
    if !owner.is_empty() {
        postbox.write(|batch| batch.set_paired(service, &owner, true))?;
    }
    let is_open = !service.is_two_way() || !postbox.peers(service, &settings)?.is_empty();
    let next = if is_open { "" } else { " Then let yourself in with `kitty gateway pair`." };
    call.report(&json!({ "channel": service }), || {
        format!("Saved in {}. In your project, run `kitty gateway start`.{next}", Settings::file(&paths).display())
    })
}

fn secret(what: &str, input: Input) -> Result<String> {
    let mut line = String::new();
    match input {
        Input::Terminal => line = rpassword::prompt_password(format!("{what}: "))?,
        _ => _ = std::io::stdin().read_line(&mut line)?,
    }
    if line.trim().is_empty() {
        bail!("nothing was given, so nothing was changed");
    }
    Ok(line.trim().into())
}

/// Dark on light, whatever the terminal's own colours are.
fn show_code(contents: &str) -> Result<()> {
    let picture = QrCode::new(contents)?.render::<Dense1x2>().build();
    let lines = String::from_iter(picture.lines().map(|line| format!("\x1b[30;107m{line}\x1b[0m\n")));
    Ok(writeln!(std::io::stderr(), "{lines}Scan it with your phone, or open {}", text::printable(contents))?)
}
