//! How much an assertion demands.

/// Ordered from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Force {
    /// It cannot fail.
    Void,
    /// A bound, a tolerance, or that there is any value at all.
    Loose,
    Plain,
    Exact,
}

/// `name` is the macro, method or matcher. Each operand is its tokens, with a space between them.
pub fn force(name: &str, operands: &[String]) -> Force {
    let name = name.to_lowercase();
    let compares = pattern!(r"eq|tobe$|same|\.is$|assertis$").is_match(&name);
    // A project's own helper may do anything with its arguments.
    let is_own = pattern!(r"^(self\.|\w+::)?_*(assert_(?:[^emn]|e[^q]|m[^a]|n[^e])|check|verify|expect\w|must)")
        .is_match(&name)
        && !name.contains("_eq");
    let takes_two = compares || pattern!(r"_ne$|greater|less|close|almost|in$|contain|match|instance").is_match(&name);
    let operands = &operands[..operands.len().min(1 + usize::from(takes_two))];
    let is_negated = pattern!(r"not|_ne$").is_match(&name);
    let text = operands.join(" , ");
    let words = pattern!(r#""(?:[^"\\]|\\.)*""#).replace_all(&text, "0");
    let is_constant = pattern!(r"[A-Za-z_]\w*")
        .find_iter(&words)
        .all(|word| ["true", "True", "False", "false", "None", "null", "is", "not"].contains(&word.as_str()));
    let always_fails = pattern!(r"fail|panic|unreachable|error|fatal|throw|raises").is_match(&name)
        || (!takes_two && !name.contains("fals") && ["false", "False", "0"].contains(&&*text));
    let is_itself = match operands {
        [left, right] => left == right && !is_negated,
        _ => [" == ", " === ", " is "]
            .iter()
            .any(|sign| text.split_once(sign).is_some_and(|(left, right)| left == right)),
    };
    let always_holds = pattern!(
        r"(\|\| true|or True|or 1)( |$)|^(true \|\||True or)|(len \( .*\)|length|count \( \)) >= 0$|is_ok .*\|\|.* is_err|is_some .*\|\|.* is_none|^expect \. anything"
    );
    let is_loose = pattern!(r"greater|less|close|almost|delta|defined|truthy|isnotnone|notnil|notempty|instance|typeof").is_match(&name)
        || pattern!(r" (<|>|<=|>=|!=|!==|\|\||or|in) |is not|approx|isclose|isinstance|typeof|expect \. any|is_some|is_ok|contains").is_match(&words);
    match () {
        () if name.contains("raises") && text.ends_with("Exception") => Force::Loose,
        () if always_fails || is_own => Force::Plain,
        () if is_itself || (is_constant && !operands.is_empty()) || name.ends_with(".pass") => Force::Void,
        () if operands.iter().any(|operand| always_holds.is_match(operand)) => Force::Void,
        () if is_loose || (compares && is_negated) => Force::Loose,
        () if compares || words.contains(" == ") || words.contains(" === ") => Force::Exact,
        () => Force::Plain,
    }
}

/// Go has no assertions: a test fails itself under a condition.
pub fn force_of_guard(condition: &str) -> Force {
    let is_itself = condition.split_once(" != ").is_some_and(|(left, right)| left == right);
    match () {
        () if is_itself || pattern!(r"^false\b|&& false$|^len \( [^()]* \) < 0$").is_match(condition) => Force::Void,
        () if pattern!(r" (<|>|<=|>=|&&|==) ").is_match(condition) => Force::Loose,
        () => Force::Exact,
    }
}
