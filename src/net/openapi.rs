//! Reading an OpenAPI or Swagger description. It is taken as plain data, so that a faulty one can still be read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::util::text;

const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];
/// How many references are followed from an operation, and how many one after another.
const MOST_FOLLOWED: usize = 40;

pub struct Description(Value);

struct Operation<'a> {
    /// Such as `GET /pets`.
    name: String,
    path: &'a str,
    /// What all of its path's operations share.
    shared: &'a Value,
    body: &'a Value,
}

pub struct Group {
    pub tag: String,
    pub about: String,
    /// Each in one line, and in full.
    pub operations: Vec<(String, String)>,
}

impl Operation<'_> {
    fn line(&self) -> String {
        format!(
            "{} {}: {}",
            self.name,
            plain(&self.body["operationId"]),
            text::headline(&plain(&self.body["summary"]), 100)
        )
    }
}

impl Description {
    pub fn parse(text: &str) -> Result<Self> {
        let document: Value = if text.trim_start().starts_with('{') {
            serde_json::from_str(text)?
        } else {
            serde_saphyr::from_str(text)?
        };
        ensure!(!document["openapi"].is_null() || !document["swagger"].is_null(), "it has no openapi or swagger field");
        Ok(Self(document))
    }

    /// The operations whose line has `filter` in it. If it names exactly one, that one in full.
    pub fn inspect(&self, filter: &str) -> Result<String> {
        let (document, filter) = (&self.0, filter.trim().to_lowercase());
        let is_named = |operation: &Operation| {
            operation.name.to_lowercase() == filter || plain(&operation.body["operationId"]).to_lowercase() == filter
        };
        if let Some(operation) = self.operations().find(|operation| !filter.is_empty() && is_named(operation)) {
            return self.in_full(&operation);
        }
        let lines = Vec::from_iter(
            self.operations().map(|operation| operation.line()).filter(|line| line.to_lowercase().contains(&filter)),
        );
        let (version, count) = (plain(&document["info"]["version"]), text::count(lines.len(), "operation"));
        Ok(format!("{} {version}\n{}{count}:\n{}", self.title(), self.access()?, lines.join("\n")))
    }

    pub fn title(&self) -> String {
        plain(&self.0["info"]["title"])
    }

    /// A line for each server, and for each way to sign in.
    pub fn access(&self) -> Result<String> {
        let (document, mut words) = (&self.0, String::new());
        let servers = items(&document["servers"]).map(|server| &server["url"]).chain(document.get("host"));
        servers.into_iter().try_for_each(|url| writeln!(words, "Server: {}", plain(url)))?;
        let mut schemes = self.schemes().into_iter().flatten();
        schemes.try_for_each(|(name, scheme)| writeln!(words, "Security: {name} ({})", plain(&scheme["type"])))?;
        Ok(words)
    }

    /// An operation with no tag goes by the start of its path.
    pub fn by_tag(&self) -> Result<Vec<Group>> {
        let mut groups = BTreeMap::<String, Vec<_>>::new();
        for operation in self.operations() {
            let start =
                operation.path.split('/').find(|part| !part.is_empty() && !part.starts_with('{')).unwrap_or("general");
            let tag = operation.body["tags"][0].as_str().unwrap_or(start);
            groups.entry(tag.into()).or_default().push((operation.line(), self.in_full(&operation)?));
        }
        let about = |tag: &str| {
            items(&self.0["tags"]).find(|known| known["name"] == tag).map(|known| plain(&known["description"]))
        };
        Ok(groups
            .into_iter()
            .map(|(tag, operations)| Group { about: about(&tag).unwrap_or_default(), tag, operations })
            .collect())
    }

    /// Errors first.
    pub fn lint(&self) -> Vec<String> {
        let (document, mut faults, mut ids, mut shapes) = (&self.0, BTreeSet::new(), HashSet::new(), HashSet::new());
        let mut fault = |level: &str, place: &str, what: String| _ = faults.insert(format!("{level}: {place}: {what}"));
        for field in ["title", "version"].into_iter().filter(|field| document["info"][field].is_null()) {
            fault("error", "info", format!("it has no {field}"));
        }
        for reference in references(document)
            .into_iter()
            .filter(|reference| reference.starts_with('#') && self.target(reference).is_none())
        {
            fault("error", reference, "nothing is at this reference".into());
        }
        for path in fields(&document["paths"]).map(|(path, _)| path).filter(|path| !path.starts_with("x-")) {
            if !path.starts_with('/') {
                fault("error", path, "a path must start with /".into());
            } else if !shapes
                .insert(slots(path).fold(path.clone(), |shape, slot| shape.replace(&format!("{{{slot}}}"), "{}")))
            {
                fault("error", path, "another path differs only in its parameters' names".into());
            }
        }
        for Operation { name, path, shared, body } in self.operations() {
            match body["operationId"].as_str() {
                None => fault("warning", &name, "it has no operationId".into()),
                Some(id) if !ids.insert(id) => {
                    fault("error", &name, format!("another operation has the operationId {id}"))
                }
                Some(_) => {}
            }
            if fields(&body["responses"]).next().is_none() {
                fault("error", &name, "it has no responses".into());
            }
            for (status, _) in fields(&body["responses"])
                .filter(|(_, response)| response["description"].is_null() && response["$ref"].is_null())
            {
                fault("error", &name, format!("the response {status} has no description"));
            }
            if body["summary"].is_null() && body["description"].is_null() {
                fault("warning", &name, "it has no summary or description".into());
            }
            let parameters = items(&shared["parameters"])
                .chain(items(&body["parameters"]))
                .map(|parameter| self.resolved(parameter));
            let in_path = Vec::from_iter(parameters.filter(|parameter| parameter["in"] == "path"));
            for slot in slots(path).filter(|slot| in_path.iter().all(|parameter| parameter["name"] != *slot)) {
                fault("error", &name, format!("the parameter {slot} is not declared"));
            }
            for parameter in in_path {
                let slot = plain(&parameter["name"]);
                if slots(path).all(|other| other != slot) {
                    fault("error", &name, format!("the parameter {slot} is not in the path"));
                } else if parameter["required"] != true {
                    fault("error", &name, format!("the parameter {slot} must be required"));
                }
            }
            let needed = items(body.get("security").unwrap_or(&document["security"])).flat_map(fields);
            for (scheme, _) in
                needed.filter(|(scheme, _)| !self.schemes().is_some_and(|known| known.contains_key(*scheme)))
            {
                fault("error", &name, format!("the security scheme {scheme} is not defined"));
            }
        }
        faults.into_iter().collect()
    }

    fn in_full(&self, Operation { name, shared, body, .. }: &Operation) -> Result<String> {
        let mut words = format!("{name}\n{body}");
        shared
            .get("parameters")
            .iter()
            .try_for_each(|parameters| write!(words, "\nShared parameters: {parameters}"))?;
        let (mut due, mut done) = (
            std::collections::VecDeque::from([references(body), references(&shared["parameters"])].concat()),
            HashSet::new(),
        );
        while let Some(reference) = due.pop_front().filter(|_| done.len() < MOST_FOLLOWED) {
            if let Some(target) = self.target(reference).filter(|_| done.insert(reference)) {
                write!(words, "\n{reference}: {target}").context("it is too long")?;
                due.extend(references(target));
            }
        }
        Ok(words)
    }

    fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        fields(&self.0["paths"]).flat_map(|(path, shared)| {
            let shared = self.resolved(shared);
            let operations = fields(shared).filter(|(method, _)| METHODS.contains(&method.as_str()));
            operations.map(move |(method, body)| Operation {
                name: format!("{} {path}", method.to_uppercase()),
                path,
                shared,
                body,
            })
        })
    }

    fn schemes(&self) -> Option<&serde_json::Map<String, Value>> {
        self.0["components"]["securitySchemes"].as_object().or(self.0["securityDefinitions"].as_object())
    }

    fn target(&self, reference: &str) -> Option<&Value> {
        self.0.pointer(&reference.strip_prefix('#')?.replace("%7B", "{").replace("%7D", "}").replace("%20", " "))
    }

    fn resolved<'a>(&'a self, value: &'a Value) -> &'a Value {
        std::iter::successors(Some(value), |value| self.target(value["$ref"].as_str()?))
            .take(MOST_FOLLOWED)
            .last()
            .unwrap_or(value)
    }
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, String::from)
}

fn slots(path: &str) -> impl Iterator<Item = &str> {
    path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

fn references(value: &Value) -> Vec<&str> {
    let inner = fields(value).map(|(_, value)| value).chain(items(value)).flat_map(references);
    value["$ref"].as_str().into_iter().chain(inner).collect()
}
