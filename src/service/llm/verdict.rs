//! Whether an answer is a yes or a no. A wrong no loses an alert, so anything doubtful is neither.

/// Right after a "no", these say that the model cannot tell.
const LACKING: [&str; 6] = ["idea", "clue", "way", "image", "picture", "photo"];
/// So do these, anywhere after it.
const DOUBTS: [&str; 10] =
    ["yes", "sure", "unclear", "unsure", "uncertain", "cannot", "can't", "unable", "maybe", "possibly"];

pub(super) fn verdict(answer: &str) -> Option<bool> {
    let answer = answer.to_lowercase().replace('’', "'");
    let words: Vec<&str> = answer
        .split(|letter: char| !letter.is_alphanumeric() && letter != '\'')
        .filter(|word| !word.is_empty())
        .collect();
    match words.strip_prefix(&["answer"]).unwrap_or(&words) {
        ["yes", "no", ..] | ["yes", "or" | "and", "no", ..] => None,
        ["yes", ..] => Some(true),
        ["no", next, ..] if LACKING.contains(next) => None,
        ["no", rest @ ..] => (!rest.iter().any(|word| DOUBTS.contains(word))).then_some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_or_no_counts() {
        for answer in ["Yes", " **YES.** A man.", "Answer: yes", "{\"answer\": \"yes\"}", "Yes, but there is no car."] {
            assert_eq!(verdict(answer), Some(true), "{answer}");
        }
        for answer in ["no", "No, the picture shows a cat.", "No person is there."] {
            assert_eq!(verdict(answer), Some(false), "{answer}");
        }
        for answer in [
            "",
            "Not sure",
            "Nobody knows",
            "No idea",
            "No image was given",
            "Yes or no",
            "No, I can’t tell",
            "I think no",
        ] {
            assert_eq!(verdict(answer), None, "{answer}");
        }
    }
}
