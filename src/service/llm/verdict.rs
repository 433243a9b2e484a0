//! Whether an answer is a yes or a no. A wrong no loses an alert, so only the word by itself is one.

/// Follows the user's question. A model that cannot tell needs a word for that, or it says no.
pub(super) const INSTRUCTION: &str =
    "Answer with one word and nothing else: yes or no, or unsure if the picture does not let you tell.";

pub(super) fn verdict(answer: &str) -> Option<bool> {
    let answer = answer.to_lowercase();
    let words: Vec<&str> = answer.split(|letter: char| !letter.is_alphanumeric()).filter(|it| !it.is_empty()).collect();
    match words.strip_prefix(&["answer"]).unwrap_or(&words) {
        ["yes", "no", ..] | ["yes", "or" | "and", "no", ..] => None,
        ["yes", ..] => Some(true),
        ["no"] if !answer.contains('?') => Some(false),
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
        for answer in ["no", "No.", " **NO** ", "Answer: no", "{\"answer\": \"no\"}"] {
            assert_eq!(verdict(answer), Some(false), "{answer}");
        }
        for answer in [
            "",
            "Unsure",
            "Not sure",
            "Nobody knows",
            "No idea",
            "No?",
            "No image was given",
            "Yes or no",
            "No, I can’t tell",
            "I think no",
            "No doubt, that is a person.",
            "No, it is too dark to tell.",
            "No. The lens is fogged.",
        ] {
            assert_eq!(verdict(answer), None, "{answer}");
        }
    }
}
