//! Judging what kitty does itself beyond the sandbox: requests to the network, and calls to MCP servers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use reqwest::{Method, Url};

use super::{Decision, Finding, Permit, Policy, Standing, pattern};
use crate::config::Rule;
use crate::protocol::{Grant, Mode};

/// One request, once its host's name has been looked up.
#[derive(Clone, Debug)]
pub struct Destination {
    pub method: Method,
    pub url: Url,
    pub reach: Reach,
}

/// Where an address is, from least to most guarded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    #[default]
    Public,
    Private,
    Loopback,
    /// Where clouds keep their machines' credentials.
    LinkLocal,
}

#[derive(Clone, Debug)]
pub struct RemoteCall {
    /// `SERVER/TOOL`.
    pub tool: String,
    /// By the server's own word, which the person has trusted.
    pub only_reads: bool,
}

impl Reach {
    /// A name is as guarded as the worst of its addresses.
    pub fn of_all(addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        addresses.into_iter().map(Self::of).max().unwrap_or_default()
    }

    fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            [127 | 0, ..] => Self::Loopback,
            [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, _] => Self::LinkLocal,
            [10, ..]
            | [172, 16..=31, ..]
            | [192, 168, ..]
            | [100, 64..=127, ..]
            | [198, 18 | 19, ..]
            | [224..=255, ..] => Self::Private,
            _ => Self::Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let within = |high: u16, low: u16| Self::of_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
        match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Self::Loopback,
            // Mapped, compatible, NAT64 and 6to4 addresses lead to the IPv4 one inside them.
            [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => within(high, low),
            [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] => Self::LinkLocal,
            [0x2001, 0, ..] => Self::Private,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Private,
        }
    }
}

impl Policy {
    pub(super) fn judge_request(
        &self,
        Destination { method, url, reach }: &Destination,
        standing: Standing,
    ) -> Decision {
        let (host, port) =
            (url.host_str().unwrap_or_default().trim_end_matches('.'), url.port_or_known_default().unwrap_or_default());
        let named = Grant::Host(if url.port().is_some() { format!("{host}:{port}") } else { host.into() });
        let is_own_name = host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let (rule, reason, grant) = match reach {
            Reach::Public => ("network", format!("it reaches {host}"), named.clone()),
            Reach::Loopback if is_own_name => {
                ("private-network", format!("it reaches port {port} of your machine"), Grant::Port(port))
            }
            Reach::LinkLocal => {
                let reason = format!("{host} is at a link-local address, where clouds keep credentials");
                ("link-local", reason, Grant::Private(format!("{host}:{port}")))
            }
            _ => {
                ("private-network", format!("{host} is on a private network"), Grant::Private(format!("{host}:{port}")))
            }
        };
        let is_free = standing.mode == Mode::Full && *reach != Reach::LinkLocal || self.holds(&grant, standing);
        let question = (!is_free).then(|| Finding::new(rule, reason).granting(grant));
        self.judge_by_rules(&[Grant::Host(host.into()), named], method.is_safe(), question, standing)
    }

    pub(super) fn judge_remote_call(
        &self,
        RemoteCall { tool, only_reads }: &RemoteCall,
        standing: Standing,
    ) -> Decision {
        let grant = Grant::Mcp(tool.clone());
        let is_free = standing.mode == Mode::Full || *only_reads || self.holds(&grant, standing);
        let reason = "an MCP server acts outside the sandbox, and does not say that this tool only reads";
        self.judge_by_rules(
            std::slice::from_ref(&grant),
            *only_reads,
            (!is_free).then(|| Finding::new("mcp", reason).granting(grant.clone())),
            standing,
        )
    }

    /// `names` are what the person's rules may know it by. `question` is what to ask if they say nothing.
    fn judge_by_rules(
        &self,
        names: &[Grant],
        only_reads: bool,
        question: Option<Finding>,
        standing: Standing,
    ) -> Decision {
        let is_about_it = |pattern: &Grant| names.iter().any(|name| covers(pattern, name));
        let first = |rules: &[Rule]| {
            let rule = rules.iter().find(|rule| {
                rule.patterns.get_ref().iter().flat_map(|text| text.parse()).any(|pattern| is_about_it(&pattern))
            })?;
            Some(Finding::of(rule, &names.last()?.to_string()))
        };
        if let Some(denial) = first(&self.own.deny) {
            return Decision::deny(denial);
        } else if standing.mode == Mode::ReadOnly && !only_reads {
            return Decision::deny(Finding::read_only());
        }
        let is_answered = standing.mode == Mode::Full || standing.grants.iter().any(is_about_it);
        let asked =
            first(&self.own.ask).filter(|_| !is_answered).map(|finding| finding.granting(names.last().cloned()));
        match Vec::from_iter(asked.into_iter().chain(question)) {
            questions if questions.is_empty() => {
                Decision::allow("default", "it is granted, or only reads", Permit::default())
            }
            questions => Decision::ask(questions, Permit::default()),
        }
    }
}

/// For grants that name no path.
pub(super) fn covers(held: &Grant, wanted: &Grant) -> bool {
    match (held, wanted) {
        (Grant::Host(hosts), Grant::Host(host)) | (Grant::Private(hosts), Grant::Private(host)) => {
            pattern::is_any_of(hosts, host)
        }
        (Grant::Mcp(tools), Grant::Mcp(tool)) if tools.contains('/') => pattern::is_any_of(tools, tool),
        (Grant::Mcp(servers), Grant::Mcp(tool)) => {
            pattern::is_any_of(servers, tool.split('/').next().unwrap_or_default())
        }
        _ => held == wanted,
    }
}
