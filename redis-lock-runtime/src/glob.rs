//! Matches bytes against Redis glob patterns. File path globs are not a substitute, because they
//! treat `/`, `{` and `!` specially.

pub(crate) fn matches_pattern(pattern: &[u8], text: &[u8]) -> bool {
    let (mut pattern, mut text) = (pattern, text);
    // The pattern after the most recent `*`, and the text that this `*` has not consumed. Only that
    // `*` ever needs to consume more text, so the worst-case running time is quadratic.
    let mut backtrack_point = None;
    loop {
        if let [b'*', pattern_tail @ ..] = pattern {
            if pattern_tail.is_empty() {
                return true;
            }
            (pattern, backtrack_point) = (pattern_tail, Some((pattern_tail, text)));
            continue;
        }
        let Some((byte, text_tail)) = text.split_first() else {
            return pattern.is_empty();
        };
        (pattern, text) = match (match_first_element(pattern, *byte), backtrack_point) {
            (Some(pattern_tail), _) => (pattern_tail, text_tail),
            (None, Some((pattern_tail, [_, text_tail @ ..]))) => {
                backtrack_point = Some((pattern_tail, text_tail));
                (pattern_tail, text_tail)
            }
            (None, _) => return false,
        };
    }
}

/// Returns the remainder of `pattern` if its first element matches `byte`.
fn match_first_element(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, tail) = match pattern {
        [] => return None,
        [b'?', tail @ ..] => (true, tail),
        [b'[', b'^', tail @ ..] => {
            let (is_in_class, tail) = match_character_class(tail, byte);
            (!is_in_class, tail)
        }
        [b'[', tail @ ..] => match_character_class(tail, byte),
        [b'\\', literal, tail @ ..] | [literal, tail @ ..] => (*literal == byte, tail),
    };
    is_match.then_some(tail)
}

/// Returns whether `byte` is in the character class, and the remainder of `pattern` after the
/// class. `pattern` starts after the opening `[` or `[^`.
fn match_character_class(mut pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_in_class = false;
    loop {
        let (start, end, tail) = match pattern {
            [] => return (is_in_class, pattern),
            [b'\\', literal, tail @ ..] => (literal, literal, tail),
            [b']', tail @ ..] => return (is_in_class, tail),
            [start, b'-', end, tail @ ..] => (start, end, tail),
            [literal, tail @ ..] => (literal, literal, tail),
        };
        is_in_class |= (start.min(end)..=start.max(end)).contains(&&byte);
        pattern = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::matches_pattern;

    #[test]
    fn matching_follows_redis_glob_semantics() {
        for (pattern, text, expected) in [
            ("*", "a/b", true),
            ("notify:*", "notify:", true),
            ("notify:*", "notif", false),
            ("*:7", "a:7:7", true),
            ("a*b*c", "abxbc", true),
            ("a*b*c", "abxb", false),
            ("h?llo", "hllo", false),
            ("h[ae]llo", "hallo", true),
            ("h[^e]llo", "hello", false),
            ("h[c-a]llo", "hbllo", true),
            (r"a\*", "a*", true),
            (r"a\*", "ab", false),
            ("{a,b}", "a", false),
            ("a[b", "ab", true),
        ] {
            let actual = matches_pattern(pattern.as_bytes(), text.as_bytes());
            assert_eq!(actual, expected, "pattern={pattern:?}, text={text:?}");
        }
    }
}
