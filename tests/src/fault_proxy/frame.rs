//! Finds the end and the kind of a Redis protocol frame, without decoding its contents.

/// Returns the length of the first frame in `bytes`, or `None` if that frame is incomplete.
pub(super) fn get_length(bytes: &[u8]) -> Option<usize> {
    let mut offset = 0;
    let mut pending_element_count = 1;
    while pending_element_count > 0 {
        let element = bytes.get(offset..)?;
        let header_length = element.windows(2).position(|pair| pair == b"\r\n")?;
        // A null has the size -1, which parses as `None`, and no data after its header.
        let parse_size = || {
            str::from_utf8(&element[1..header_length])
                .ok()?
                .parse::<usize>()
                .ok()
        };
        match element[0] {
            b'$' | b'=' | b'!' => offset += parse_size().map_or(0, |size| size + 2),
            b'*' | b'~' | b'>' => pending_element_count += parse_size().unwrap_or(0),
            b'%' => pending_element_count += 2 * parse_size().unwrap_or(0),
            _ => {}
        }
        offset += header_length + 2;
        pending_element_count -= 1;
    }
    (offset <= bytes.len()).then_some(offset)
}

/// Returns the first element of a command or a push message, in upper case.
pub(super) fn get_name(frame: &[u8]) -> String {
    let name = frame
        .split(|byte| *byte == b'\n')
        .nth(2)
        .unwrap_or_default();
    String::from_utf8_lossy(name).trim().to_uppercase()
}

pub(super) fn is_script_call(frame: &[u8]) -> bool {
    get_name(frame).starts_with("EVAL")
}

pub(super) fn is_notification(frame: &[u8]) -> bool {
    matches!(frame[0], b'>' | b'*')
        && matches!(&*get_name(frame), "MESSAGE" | "PMESSAGE" | "SMESSAGE")
}

pub(super) fn contains_substring(frame: &[u8], substring: &str) -> bool {
    substring.is_empty()
        || frame
            .windows(substring.len())
            .any(|window| window == substring.as_bytes())
}
