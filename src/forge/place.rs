//! Which forge and project an address or a name means, and how Git is to reach it.

use anyhow::{Context, Result, ensure};
use reqwest::Url;

use crate::config::Config;
use crate::config::forges::Site;
use crate::git::Git;
use crate::util::text;

const TOKEN_VARIABLE: &str = "KITTY_GIT_TOKEN";

#[derive(Clone, Debug)]
pub struct Place {
    pub site: Site,
    /// Such as `owner/name`. Empty for the forge as a whole.
    pub project: String,
}

impl Place {
    pub fn new(site: &Site, project: &str) -> Result<Self> {
        let project = project.trim().trim_matches('/').trim_end_matches(".git");
        let is_plain = |part: &str| {
            !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_alphanumeric() || "-_.+".contains(c))
        };
        ensure!(
            project.contains('/') && project.split('/').all(is_plain),
            "\"{}\" is not a project; write it as OWNER/NAME",
            text::headline(project, 80)
        );
        Ok(Self { site: site.clone(), project: project.into() })
    }

    /// From a remote's address, in any of Git's forms. `None` if it is on no forge that kitty knows.
    pub fn of_address(config: &Config, address: &str) -> Option<Self> {
        let short_form =
            || address.split_once(':').map(|(host, path)| format!("ssh://{host}/{}", path.trim_start_matches('/')));
        let url = Url::parse(&if address.contains("://") { address.into() } else { short_form()? }).ok()?;
        config.forges.iter().find_map(|site| {
            let (own, is_web) = (Url::parse(&site.url).ok()?, url.scheme().starts_with("http"));
            let host = url.host_str()?.to_lowercase();
            let is_same = [&*host, host.trim_start_matches("ssh.")].contains(&own.host_str()?)
                && (!is_web || url.port() == own.port());
            let path = if is_web { url.path().strip_prefix(own.path().trim_end_matches('/'))? } else { url.path() };
            Self::new(site, path).ok().filter(|_| is_same && path.starts_with('/'))
        })
    }

    /// `FORGE:OWNER/NAME`, or `OWNER/NAME` on the first of the person's forges.
    pub fn named(config: &Config, name: &str) -> Result<Self> {
        let (forge, project) = name.split_once(':').map_or((None, name), |(forge, project)| (Some(forge), project));
        Self::new(Self::site(config, forge)?, project)
    }

    pub fn site<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a Site> {
        config.forges.iter().find(|site| name.is_none_or(|name| site.name.eq_ignore_ascii_case(name))).with_context(
            || {
                let names = Vec::from_iter(config.forges.iter().map(|site| site.name.as_str()));
                format!(
                    "there is no forge \"{}\"; there are {}",
                    text::headline(name.unwrap_or_default(), 40),
                    names.join(", ")
                )
            },
        )
    }

    pub fn clone_url(&self) -> String {
        format!("{}/{}.git", self.site.url, self.project)
    }
}

/// With the forge's proxy and certificates, and the token for Git if it has one.
pub fn git_for(site: &Site, mut git: Git) -> Git {
    let key = |section: &str, name: &str| format!("{section}.{}/.{name}", site.url);
    if let Some(proxy) = &site.proxy {
        git = git.with_setting(key("http", "proxy"), proxy).with_variable("no_proxy", "").with_variable("NO_PROXY", "");
    }
    if let Some(file) = site.ca_file.as_ref().map(|file| file.to_string_lossy()) {
        // The variable outranks any setting.
        git = git.with_variable("GIT_SSL_CAINFO", file);
    }
    let Some(token) = site.git_token.as_ref().and_then(|token| token.value.as_ref()) else { return git };
    // The empty one puts the person's own helpers aside, which would otherwise save the token.
    let helper = format!("!answer() {{ echo username=oauth2; echo \"password=${TOKEN_VARIABLE}\"; }}; answer");
    git.with_setting(key("credential", "helper"), "")
        .with_setting(key("credential", "helper"), helper)
        .with_variable(TOKEN_VARIABLE, token)
}
