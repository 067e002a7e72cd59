//! Reading a procedure, line by line, since people number and bullet in more ways than Markdown knows.

use std::sync::LazyLock;

use regex::Regex;

use super::name_of;
use crate::flow::file::{OnFailure, Step};
use crate::util::text;

static ROLES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?-u:\b)(?:role|responsib|participant|actor)|角色|职责|岗位|参与"));
static STEPS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?-u:\b)(?:step|procedure|process|workflow)|步骤|流程|程序"));
static SKIP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?:skip|jump|go|proceed)\s+(?:straight\s+)?to\s+step|跳[到至转]"));
/// A label that follows other words on its line.
static INLINE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"([.。;；]\s*)(\**(?:Check|Verify|Approval|Review|On failure|Hand-off|检查|审批|审核|失败)\**[:：])")
});
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^(?:#{2,}\s*)?(?:[-*+•·●▪◦–—]\s+(?:\[[ x]\]\s*)?|[•·●▪◦])?\s*(?:\*\*step\s*(NUMBER)[.:]?\*\*:?|\|\s*(NUMBER)\s*\||[0-9]+\.([0-9]+)\.?\s|(?:step|步骤)\s*(NUMBER)\s*[.:：、)-]?|第(NUMBER)步\s*[.:：、]?|[(（](NUMBER)[)）]|(NUMBER)(?:[.)]\s*|[．、）]))?\s*",
    )
});
static GOING_BACK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)(?:(?:go(?:es)? back|return|back)\s+to\s+step|(?:repeat|redo)\s+(?:from\s+)?step|重复步骤|(?:返回|回到|退回)到?\s*(?:步骤|第))\s*(NUMBER)",
    )
});
static TIMES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(once|twice)|(NUMBER|two|three|four|five|两)\s*(?:times?|次)"));
static NUMERAL: LazyLock<Regex> = LazyLock::new(|| pattern("NUMBER"));
const LABELS: [(Label, &[&str]); 8] = [
    (Label::Role, &["role", "owner", "who", "角色", "负责人", "执行人"]),
    (Label::Check, &["check", "verify", "检查", "校验", "验证"]),
    (Label::After, &["after", "depends on", "依赖", "前置"]),
    (Label::HandOff, &["hand-off", "handoff", "hand off", "hand-off to", "hand off to", "交接", "移交", "交给"]),
    (Label::Condition, &["if", "when", "only if", "condition", "条件", "如果"]),
    (Label::OnFailure, &["on failure", "otherwise", "失败", "失败时", "否则"]),
    (Label::Approval, &["approval", "approval required", "sign-off", "审批", "批准"]),
    (Label::Review, &["review", "审核", "评审"]),
];

#[derive(Default)]
pub struct Procedure {
    pub title: Option<String>,
    pub purpose: String,
    pub roles: Vec<WrittenRole>,
    pub steps: Vec<Step>,
    /// Where each step begins.
    pub lines: Vec<usize>,
    /// The headings of the sections that play no part.
    pub left_out: Vec<String>,
}

pub struct WrittenRole {
    pub name: String,
    pub title: String,
    pub duties: String,
}

/// A line, and what is wrong there.
type Mistake = (usize, String);

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Role,
    Check,
    After,
    HandOff,
    Condition,
    OnFailure,
    Approval,
    Review,
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Opening,
    Roles,
    Steps,
    Other,
}

/// A role or a step. Each of its lines is there with its number, and without its bullet.
struct Item<'a> {
    number: Option<u32>,
    lines: Vec<(usize, &'a str)>,
}

/// Whether it has a section of roles or of steps.
pub fn is_structured(markdown: &str) -> bool {
    markdown.lines().filter_map(heading).any(|(level, words)| level > 1 && section_of(words) != Section::Other)
}

pub fn procedure(markdown: &str) -> Result<Procedure, Mistake> {
    let (mut all, mut sections) = (Procedure::default(), [Vec::new(), Vec::new()]);
    let (mut section, mut depth, mut is_in_code, mut steps_line) = (Section::Opening, 0, false, 1);
    for (line, number) in markdown.lines().zip(1..) {
        is_in_code ^= line.trim_start().starts_with("```");
        match heading(line).filter(|_| !is_in_code) {
            Some((1, words)) if all.title.is_none() && section == Section::Opening => all.title = Some(plain(words)),
            Some((level, words)) if is_step(words) && (section == Section::Steps || sections[1].is_empty()) => {
                (section, depth) = (Section::Steps, if section == Section::Steps { depth } else { level });
                sections[1].push((number, line, false));
            }
            Some((level, words)) if level <= depth || !matches!(section, Section::Roles | Section::Steps) => {
                // A second procedure, such as one for rolling back, is not more of the first.
                let is_second = section_of(words) == Section::Steps && !sections[1].is_empty();
                (section, depth) = (if is_second { Section::Other } else { section_of(words) }, level);
                steps_line = if section == Section::Steps { number } else { steps_line };
                all.left_out.extend((section == Section::Other).then(|| plain(words)));
            }
            _ if section == Section::Opening => all.purpose += &format!("{} ", line.trim()),
            _ if section == Section::Other || line.trim().is_empty() => {}
            _ => sections[usize::from(section == Section::Steps)].push((number, line, is_in_code)),
        }
    }
    all.purpose = all.purpose.trim().into();
    let [roles, steps] = sections.map(|lines| items(&lines));
    for item in roles {
        let (line, first) = item.lines[0];
        let (title, duties) = labelled(first).unwrap_or((plain(first), ""));
        let duties =
            Vec::from_iter([duties].into_iter().chain(item.lines[1..].iter().map(|(_, words)| *words))).join("\n");
        if all.roles.iter().any(|role| role.name == name_of(&title)) {
            return Err((line, format!("the role {title} is listed twice; join the two")));
        }
        all.roles.push(WrittenRole { name: name_of(&title), title, duties: duties.trim().into() });
    }
    if steps.is_empty() {
        return Err((
            steps_line,
            "there are no steps; list them under `## Steps`, as in `1. Clerk: Check the order.`".into(),
        ));
    }
    // Markdown lets every item be numbered 1.
    let is_counted = steps.windows(2).all(|pair| pair[0].number < pair[1].number) && steps[0].number.is_some();
    let numbers =
        Vec::from_iter(steps.iter().zip(1..).map(|(step, place)| step.number.filter(|_| is_counted).unwrap_or(place)));
    for (item, number) in steps.iter().zip(&numbers) {
        all.steps.push(all.step(item, *number, &numbers)?);
        all.lines.push(item.lines[0].0);
    }
    Ok(all)
}

impl Procedure {
    fn step(&self, item: &Item, number: u32, numbers: &[u32]) -> Result<Step, Mistake> {
        let (mut step, (first_line, first)) = (Step { id: id_of(number), ..Step::default() }, item.lines[0]);
        let has_role =
            item.lines.iter().any(|(_, words)| label_of(words).is_some_and(|(label, _)| label == Label::Role));
        let named_in = |words: &str| {
            let places = self
                .roles
                .iter()
                .filter_map(|role| Some((words.to_lowercase().find(&role.title.to_lowercase())?, role)));
            places.min_by_key(|(at, role)| (*at, std::cmp::Reverse(role.title.len()))).map(|(_, role)| role)
        };
        let (mut role, opening) = match labelled(first).filter(|_| !has_role && !self.roles.is_empty()) {
            Some((name, rest)) if named_in(&name).is_none_or(|role| role.name == name_of(&name)) => {
                (Some(self.role(&name, first_line)?), rest)
            }
            _ => (named_in(first), first),
        };
        let (mut words, mut going_back) = (Vec::new(), None);
        let id_at = |written: &str, line| match numeral(written).filter(|number| numbers.contains(number)) {
            Some(number) => Ok(id_of(number)),
            None => Err((line, format!("there is no step {written}; name one by its number"))),
        };
        let lines = [(first_line, opening)].into_iter().chain(item.lines[1..].iter().copied());
        for (place, (line, text)) in
            lines.flat_map(|(line, text)| sentences(text).into_iter().map(move |part| (line, part))).enumerate()
        {
            if SKIP.is_match(text) {
                return Err((
                    line,
                    "a flow cannot skip ahead; put an `If:` line under each step that may be skipped".into(),
                ));
            }
            if let Some(found) = GOING_BACK.captures(text) {
                let times = TIMES
                    .captures(text)
                    .and_then(|found| u8::try_from(numeral(found.get(1).or(found.get(2))?.as_str())?).ok());
                (step.on_failure, going_back) =
                    (Some(OnFailure { back_to: id_at(&found[1], line)?, times }), Some(text));
            }
            match label_of(text).filter(|_| place > 0) {
                None => words.push(text.to_owned()),
                Some((Label::Role, name)) => role = Some(self.role(name, line)?),
                Some((Label::Check, command)) => {
                    let quoted =
                        command.strip_prefix('`').and_then(|rest| rest.trim_end_matches(['.', '。']).strip_suffix('`'));
                    let why = "a check is one command in backquotes; for a question in words, write `Review:`";
                    let command = quoted.ok_or((line, why.into()))?.trim_matches('`').trim();
                    step.check = Some(step.check.map_or(command.into(), |earlier| format!("{earlier} && {command}")));
                }
                Some((Label::After, list)) => {
                    let ids = NUMERAL
                        .find_iter(list)
                        .map(|found| id_at(found.as_str(), line))
                        .collect::<Result<Vec<_>, _>>()?;
                    if ids.is_empty() && !["none", "nothing", "无"].contains(&plain(list).to_lowercase().as_str()) {
                        return Err((
                            line,
                            "name the steps that it comes after by their numbers, or write `none`".into(),
                        ));
                    }
                    step.after = Some(ids);
                }
                Some((Label::HandOff, to)) => {
                    let name = to.split([',', ';', ':', '(', '，', '；', '：', '（']).next().unwrap_or_default();
                    self.role(name.trim().trim_start_matches("to ").trim_start_matches("the "), line)?;
                    words.push(format!("End with all that is needed for the hand-off: {to}"));
                }
                Some((Label::Condition, condition)) => words.push(format!(
                    "This step applies only if this holds: {condition}\nIf it does not, say so, and do nothing."
                )),
                Some((Label::OnFailure, _)) if going_back == Some(text) => {}
                Some((Label::OnFailure, _)) => {
                    return Err((line, "write it as `On failure: go back to step 1`".into()));
                }
                Some((Label::Approval, answer)) => {
                    step.approval =
                        !["no", "否", "无", "不"].iter().any(|denial| plain(answer).to_lowercase().starts_with(denial))
                }
                Some((Label::Review, question)) => {
                    step.review = Some(format!("{question}\n\nThe case in hand: {{goal}}"))
                }
            }
        }
        let words = words.join("\n").trim().to_owned();
        if words.is_empty() {
            return Err((first_line, "this step does not say what to do".into()));
        } else if role.is_none() && !self.roles.is_empty() {
            return Err((
                first_line,
                format!("this step names no role; start it with one, as in `{}: …`", self.roles[0].title),
            ));
        } else if let Some(rule) = going_back.filter(|_| step.judge().is_none()) {
            step.review = Some(format!(
                "Ask for changes only if this rule sends the work back: {rule}\n\nThe case in hand: {{goal}}"
            ));
        }
        step.title = Some(text::headline(&plain(words.lines().next().unwrap_or_default()), 80));
        (step.role, step.prompt) =
            (role.map(|role| role.name.clone()), Some(format!("{words}\n\nThe case in hand: {{goal}}")));
        Ok(step)
    }

    fn role(&self, written: &str, line: usize) -> Result<&WrittenRole, Mistake> {
        self.roles.iter().find(|role| role.name == name_of(written)).ok_or_else(|| {
            let known = Vec::from_iter(self.roles.iter().map(|role| role.title.clone()));
            let choice =
                if known.is_empty() { String::new() } else { format!(", or use one of {}", text::some_of(&known, 10)) };
            (
                line,
                format!(
                    "there is no role \"{}\"; add it under `## Roles`{choice}",
                    text::headline(&plain(written), 40)
                ),
            )
        })
    }
}

/// Those that begin as the section's first one does: with a heading, a number or a bullet, and no further in.
fn items<'a>(lines: &[(usize, &'a str, bool)]) -> Vec<Item<'a>> {
    let has_numbers = lines.iter().any(|(_, line, _)| {
        !line.starts_with(char::is_whitespace)
            && MARKER.captures(line).is_some_and(|found| found.iter().flatten().count() > 1)
    });
    let (mut items, mut style) = (Vec::<Item>::new(), None);
    for (place, (line, whole, is_in_code)) in lines.iter().copied().enumerate() {
        let (trimmed, is_rule) = (whole.trim(), |text: &str| text.chars().all(|c| "|-: ".contains(c)));
        let Some(found) = MARKER.captures(trimmed).filter(|_| !is_in_code) else {
            items.last_mut().into_iter().for_each(|item| item.lines.push((line, whole)));
            continue;
        };
        let is_row = trimmed.starts_with('|');
        if is_rule(trimmed) || is_row && lines.get(place + 1).is_some_and(|(_, next, _)| is_rule(next)) {
            continue;
        }
        let (number, words) = (
            found.iter().skip(1).flatten().find_map(|digits| numeral(digits.as_str())),
            trimmed[found[0].len()..].trim_matches('|').trim(),
        );
        let (own, indent) =
            ((trimmed.starts_with('#'), number.is_some()), whole.chars().take_while(|c| c.is_whitespace()).count());
        let is_marked = (!found[0].is_empty() || is_row)
            && (number.is_some() || !has_numbers && (label_of(words).is_none() || items.is_empty()));
        let (usual, most_indent) = if is_marked {
            *style.get_or_insert((own, indent + 1))
        } else {
            (style.map_or(own, |(usual, _)| usual), 0)
        };
        match items.last_mut() {
            _ if is_marked && own == usual && indent <= most_indent => {
                items.push(Item { number, lines: vec![(line, words)] })
            }
            // The heading of a phase.
            _ if has_numbers && own.0 && !usual.0 => {}
            Some(item) => item.lines.push((line, words)),
            None => {}
        }
    }
    items
}

fn heading(line: &str) -> Option<(usize, &str)> {
    let words = line.trim_start_matches('#');
    (words.len() < line.len()).then(|| (line.len() - words.len(), words.trim()))
}

fn section_of(heading: &str) -> Section {
    match (ROLES.is_match(heading), STEPS.is_match(heading)) {
        (true, _) => Section::Roles,
        (_, true) => Section::Steps,
        _ => Section::Other,
    }
}

/// Such as `## Step 1: Back up`, which needs no section around it.
fn is_step(heading: &str) -> bool {
    STEPS.is_match(heading) && MARKER.find(heading).is_some_and(|marker| STEPS.is_match(marker.as_str()))
}

/// Such as `Clerk: …`, `**Clerk** — …` or `[Clerk] …`.
fn labelled(line: &str) -> Option<(String, &str)> {
    let is_name = |(name, _): &(&str, &str)| {
        name.split_whitespace().count() <= 4 && name.chars().count() <= 40 && !name.contains('`')
    };
    let enclosed = [("**", "**"), ("[", "]"), ("【", "】")]
        .into_iter()
        .find_map(|(open, close)| line.strip_prefix(open)?.split_once(close));
    let separated = [":", "：", " — ", " – ", " - ", "|"]
        .into_iter()
        .filter_map(|mark| line.split_once(mark))
        .min_by_key(|(name, _)| name.len());
    let (name, rest) = enclosed.or(separated).filter(is_name)?;
    Some((plain(name), rest.trim_start_matches([':', '：', '—', '–', '-', '|', ' ']).trim()))
}

/// Cut before each label that follows other words.
fn sentences(line: &str) -> Vec<&str> {
    let cuts = Vec::from_iter(INLINE.captures_iter(line).filter_map(|found| Some(found.get(2)?.start())));
    let starts = [0].into_iter().chain(cuts.clone());
    starts.zip(cuts.into_iter().chain([line.len()])).map(|(start, end)| line[start..end].trim_end()).collect()
}

fn label_of(line: &str) -> Option<(Label, &str)> {
    let (name, rest) = labelled(line)?;
    LABELS.iter().find(|(_, names)| names.contains(&name.to_lowercase().as_str())).map(|(label, _)| (*label, rest))
}

fn plain(words: &str) -> String {
    words.replace("**", "").trim_matches([' ', '*', '_', ':', '：', '.', '。']).into()
}

/// In digits, or in Chinese up to 99.
fn numeral(written: &str) -> Option<u32> {
    let digit = |text: &str| {
        "一二三四五六七八九".chars().zip(1..).find(|(digit, _)| digit.to_string() == text).map(|(_, value)| value)
    };
    match written.split_once('十') {
        Some((tens, units)) => Some(10 * digit(tens).unwrap_or(1) + digit(units).unwrap_or(0)),
        None => {
            let words = [("once", 1), ("twice", 2), ("two", 2), ("两", 2), ("three", 3), ("four", 4), ("five", 5)];
            let narrow =
                |c: char| char::from_u32(u32::from(c).wrapping_sub(0xfee0)).filter(char::is_ascii_digit).unwrap_or(c);
            let word = words.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(written)).map(|(_, value)| value);
            String::from_iter(written.chars().map(narrow)).parse().ok().or(digit(written)).or(word)
        }
    }
}

fn id_of(number: u32) -> String {
    format!("step-{number}")
}

pub fn pattern(source: &str) -> Regex {
    Regex::new(&source.replace("NUMBER", "[0-9０-９一二三四五六七八九十]+")).expect("the patterns above are valid")
}
