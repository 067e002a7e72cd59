//! Carrying a file's own indentation over to new lines that the model indented differently.

/// Each indent that the model used, and the one that the file has on the same line, shortest first.
pub struct Indents(Vec<(String, String)>);

impl Indents {
    pub fn new<'a>(model: &[&str], file: impl Iterator<Item = &'a [u8]>) -> Self {
        let lines = model.iter().zip(file).filter(|(line, _)| !line.trim().is_empty());
        let mut pairs: Vec<_> = lines.map(|(model, file)| (indent(model.as_bytes()), indent(file))).collect();
        pairs.sort_by_key(|(model, file)| (width(model), width(file)));
        pairs.dedup();
        Self(pairs)
    }

    /// Whether both nest the lines in the same way. If not, they are different code in some languages.
    pub fn is_consistent(&self) -> bool {
        self.0.windows(2).all(|pair| width(&pair[0].0) < width(&pair[1].0) && width(&pair[0].1) < width(&pair[1].1))
    }

    pub fn translate(&self, line: &str) -> String {
        let own = indent(line.as_bytes());
        let nearest = self.0.iter().rfind(|(model, _)| width(model) <= width(&own)).or(self.0.first());
        let Some((model, file)) = nearest.filter(|_| !line.trim().is_empty() && self.0.iter().any(|(a, b)| a != b))
        else {
            return line.into();
        };
        let (columns, per_columns) = self.scale();
        let deeper = (width(&own) - width(model)) * columns / per_columns;
        let indent = match usize::try_from(width(file) + deeper).unwrap_or_default() {
            _ if deeper == 0 => file.clone(),
            total if self.0.iter().any(|(_, file)| file.contains('\t')) => {
                "\t".repeat(total / TAB) + &" ".repeat(total % TAB)
            }
            total => " ".repeat(total),
        };
        indent + &line[own.len()..]
    }

    /// How many of the file's columns go to how many of the model's.
    fn scale(&self) -> (isize, isize) {
        match &self.0[..] {
            [(model, file), (deeper_model, deeper_file), ..] => {
                (width(deeper_file) - width(file), (width(deeper_model) - width(model)).max(1))
            }
            // With one depth to go by, a change between tabs and spaces is a scale, and anything else is a shift.
            [(model, file)] if !model.is_empty() && !file.is_empty() && model.contains('\t') != file.contains('\t') => {
                (width(file), width(model))
            }
            _ => (1, 1),
        }
    }
}

const TAB: usize = 4;

fn indent(line: &[u8]) -> String {
    line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).map(|byte| char::from(*byte)).collect()
}

fn width(indent: &str) -> isize {
    indent.chars().map(|c| if c == '\t' { TAB as isize } else { 1 }).sum()
}
