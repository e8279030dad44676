//! Reads the values of faults as people type them. clap puts the value in front of each error.

use std::time::Duration;

use ferrule_rings::Syndrome;
use ferrule_transport::Impairment;

const LONGEST_DELAY: Duration = Duration::from_secs(3600);
const LAST_QP_NUMBER: u32 = 0xff_ffff;

pub const USUAL_STATUS: &str = "RETRY_EXC_ERR";

/// The members of `enum ibv_wc_status` that these cards have a syndrome for.
const STATUSES: [(&str, u64, Syndrome); 13] = [
    ("LOC_LEN_ERR", 1, Syndrome::LocalLength),
    ("LOC_QP_OP_ERR", 2, Syndrome::LocalQpOperation),
    ("LOC_PROT_ERR", 4, Syndrome::LocalProtection),
    ("WR_FLUSH_ERR", 5, Syndrome::Flushed),
    ("MW_BIND_ERR", 6, Syndrome::WindowBind),
    ("BAD_RESP_ERR", 7, Syndrome::BadResponse),
    ("LOC_ACCESS_ERR", 8, Syndrome::LocalAccess),
    ("REM_INV_REQ_ERR", 9, Syndrome::RemoteInvalidRequest),
    ("REM_ACCESS_ERR", 10, Syndrome::RemoteAccess),
    ("REM_OP_ERR", 11, Syndrome::RemoteOperation),
    (USUAL_STATUS, 12, Syndrome::RetryExceeded),
    ("RNR_RETRY_EXC_ERR", 13, Syndrome::RnrRetryExceeded),
    ("REM_ABORT_ERR", 16, Syndrome::RemoteAborted),
];

fn number(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

pub fn seed(text: &str) -> Result<u64, String> {
    number(text).ok_or_else(|| format!("a seed is a whole number from 0 to {}", u64::MAX))
}

pub fn qp_number(text: &str) -> Result<u32, &'static str> {
    let qpn = number(text).and_then(|qpn| u32::try_from(qpn).ok());
    qpn.filter(|&qpn| qpn <= LAST_QP_NUMBER)
        .ok_or("a QP number has 24 bits, in decimal or as 0x hex")
}

pub fn ordinal(text: &str) -> Result<u64, &'static str> {
    number(text).filter(|&nth| nth > 0).ok_or("requests are counted in whole numbers from 1")
}

pub fn probability(text: &str) -> Result<f64, &'static str> {
    let text = text.trim();
    let (digits, whole) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let value = digits.trim_end().parse::<f64>().map(|value| value / whole);
    value
        .ok()
        .filter(|value| (0.0..=1.0).contains(value))
        .ok_or("a probability is 0 to 1, or 0% to 100%, such as 0.05 or 5%")
}

pub fn delay(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(delay) if delay <= LONGEST_DELAY => Ok(delay),
        Ok(_) => {
            Err("a delay is at most an hour; `ferrule fault partition` holds traffic for good")
        }
        Err(_) => Err("a delay is a number with a unit, such as 500us, 5ms or 1.5s"),
    }
}

/// Takes the name with or without `IBV_WC_`, its number, or the words of `ibv_wc_status_str`.
pub fn status(text: &str) -> Result<Syndrome, String> {
    let text = text.trim();
    let typed = text.to_ascii_uppercase().replace(['-', ' '], "_");
    let typed = typed.strip_prefix("IBV_WC_").unwrap_or(&typed);
    let found = STATUSES.into_iter().find(|&(name, code, syndrome)| {
        name == typed
            || number(text) == Some(code)
            || syndrome.to_string().eq_ignore_ascii_case(text)
    });
    found.map(|(_, _, syndrome)| syndrome).ok_or_else(|| {
        let names = STATUSES.map(|(name, ..)| name).join(", ");
        format!("these cards can fail a request with {names}")
    })
}

/// `N` or `N:STATUS`.
pub fn failing_request(text: &str) -> Result<Impairment, String> {
    let (nth, name) = text.split_once(':').unwrap_or((text, USUAL_STATUS));
    Ok(Impairment::FailRequest { nth: ordinal(nth)?, syndrome: status(name)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        for typed in ["0.05", ".05", "5%", " 5 %\r\n", "5E-2", "5.0%"] {
            assert_eq!(probability(typed), Ok(0.05), "{typed:?}");
        }
        for typed in ["1500us", "1.5ms", " 1.5 MS\r\n", "1500µs", "1ms 500us"] {
            assert_eq!(delay(typed), Ok(Duration::from_micros(1500)), "{typed:?}");
        }
        assert_eq!(delay("0"), Ok(Duration::ZERO));
        for typed in ["IBV_WC_REM_ACCESS_ERR", " rem-access-err\n", "10", "Remote access error"] {
            assert_eq!(status(typed), Ok(Syndrome::RemoteAccess), "{typed:?}");
        }
        assert_eq!((seed(" 0XfF\r\n"), qp_number("520 ")), (Ok(255), Ok(0x208)));
    }

    #[test]
    fn values_outside_their_range_are_refused() {
        for typed in ["", "%", "5", "101%", "-1%", "nan", "inf", "0,05", "5%%"] {
            assert!(probability(typed).is_err(), "{typed:?}");
        }
        for typed in ["", "5", "-5ms", "ms", "2h", "99999999999999999999s"] {
            assert!(delay(typed).is_err(), "{typed:?}");
        }
        for typed in ["", "0", "-1", "1.5", "1:", "1:SUCCESS", "1:0", "1:GENERAL_ERR"] {
            assert!(failing_request(typed).is_err(), "{typed:?}");
        }
        assert!(qp_number("0x1000000").is_err());
    }
}
