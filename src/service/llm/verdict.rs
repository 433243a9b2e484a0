//! Whether an answer is a yes or a no. A wrong no loses an alert, so only the word by itself is one, or the word
//! with a reason in one of a few fixed forms.

/// Follows the user's question. A model that cannot tell needs a word for that, or it says no.
pub(super) const INSTRUCTION: &str =
    "Answer with one word and nothing else: yes or no, or unsure if the picture does not let you tell.";

/// How a plain reason for a no begins. One or two words follow, which name a thing.
const OPENINGS: [&str; 9] =
    ["that is", "that s", "it is", "it s", "this is", "there is", "there s", "there are", "the picture shows"];
/// A thing with one of these in its name is about the model's view, and not about what is there.
const ABOUT_THE_VIEW: &str = "answer blur certainty chance clarity clear context detail doubt evidence frame guess \
    image information knowing light mystery photo picture possibility question telling view visibility way";

/// Such as "that is a post" or "there is no person in the marked box".
fn is_plain_reason(words: &[&str]) -> bool {
    let reason = words.join(" ");
    let Some(rest) = OPENINGS.iter().find_map(|opening| reason.strip_prefix(opening)?.strip_prefix(' ')) else {
        return false;
    };
    let words: Vec<_> = rest.split(' ').filter(|word| !["just", "only", "marked"].contains(word)).collect();
    let thing = match &words[..] {
        [thing @ .., "in" | "inside", "the" | "this", "box" | "picture" | "image"] | thing => thing,
    };
    match thing {
        ["nobody"] => true,
        ["a" | "an" | "no", name @ ..] if (1..=2).contains(&name.len()) => {
            !name.iter().any(|word| ABOUT_THE_VIEW.split_whitespace().any(|about| word.starts_with(about)))
        }
        _ => false,
    }
}

pub(super) fn verdict(answer: &str) -> Option<bool> {
    let answer = answer.to_lowercase();
    let words: Vec<&str> = answer.split(|letter: char| !letter.is_alphanumeric()).filter(|it| !it.is_empty()).collect();
    match words.strip_prefix(&["answer"]).unwrap_or(&words) {
        ["yes", "no", ..] | ["yes", "or" | "and", "no", ..] => None,
        ["yes", ..] => Some(true),
        ["no", reason @ ..] if !answer.contains('?') && (reason.is_empty() || is_plain_reason(reason)) => Some(false),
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
        for answer in ["No, that is a post.", "No. It’s just a shadow.", "No, there is no person in the marked box."]
        {
            assert_eq!(verdict(answer), Some(false), "{answer}");
        }
        for answer in [
            "",
            "No, there is no way to tell.",
            "No, there is no image.",
            "No, it is a blurry mess.",
            "No, that is a post, or maybe a person.",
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
