"""Made-up names, dates and amounts, and the captions that are printed beside them."""

import datetime
import functools
import random
import string
from collections.abc import Callable
from pathlib import Path

import yaml
from babel.dates import format_date
from babel.numbers import format_decimal
from faker import Faker

VOCABULARY = yaml.safe_load(Path(__file__).with_name("vocabulary.yaml").read_bytes())
_LANGUAGES = list(VOCABULARY["languages"])
_ENGLISH_DATES = ("dd/MM/yyyy", "dd/MM/yy", "MM/dd/yyyy", "M/d/yy", "dd-MM-yyyy", "MMMM d, yyyy", "d MMM yyyy")
_OTHER_DATES = ("dd.MM.yyyy", "dd.MM.yyyy", "dd/MM/yyyy", "dd-MM-yyyy", "d MMMM yyyy", "yyyy-MM-dd")
_IDENTIFIERS = ("####", "######", "########", "??-####", "?#######", "##/####", "INV-#####", "20##-####", "??##?###")
_PHONES = ("(###) ###-####", "###-###-####", "0#-#### ####", "+## ### #######")
_LEGAL_FORMS = ("Inc.", "Ltd", "Corporation", "& Co.", "Sdn Bhd", "Trading", "Enterprise", "Foundation", "Institute")
_faker = functools.cache(Faker)


class Values:
    """
    The values of one document, which share a language, a currency and a way to write dates.

    Args:
        rng: The source of all random choices.
        foreign_share: The probability of another language than English.
    """

    def __init__(self, rng: random.Random, foreign_share: float = 0) -> None:
        self.rng, is_english = rng, rng.random() >= foreign_share
        self.language = "en" if is_english else rng.choice(["de", "de", "fr", *_LANGUAGES[1:]])
        self.locale = rng.choice(VOCABULARY["languages"][self.language]["locales"])
        self.faker = _faker(self.locale)
        self.faker.seed_instance(rng.random())
        # Faker's words are Latin in the other English locales.
        self._words = _faker("en_US" if is_english else self.locale)
        self._words.seed_instance(rng.random())
        self._money = rng.choice(["${}", "${}", "£{}", "RM{}", "RM {}"] if is_english else ["{} €", "{} EUR"])
        self._date_format = rng.choice(_ENGLISH_DATES if is_english else _OTHER_DATES)
        self._first_day = datetime.date(rng.choice([rng.randint(1960, 2005), rng.randint(2005, 2030)]), 1, 1)

    def caption(self, name: str) -> str:
        """Return one of the captions of the field `name`, in the document's language."""
        return self.rng.choice(VOCABULARY["captions"][name][_LANGUAGES.index(self.language)].split("|"))

    def amount(self, value: float, has_currency: bool = False) -> str:
        """Return `value` with two decimals, as the document prints it."""
        text = format_decimal(round(value, 2), "#,##0.00", self.locale).replace("\N{NARROW NO-BREAK SPACE}", " ")
        return self._money.format(text) if has_currency else text

    def price(self, most_digits: float) -> float:
        """Return a price with up to `most_digits` before the decimal mark."""
        return max(round(10 ** self.rng.uniform(0, most_digits), self.rng.choice([0, 1, 2, 2])), 0.5)

    def phrase(self, most_words: int = 3) -> str:
        """Return a few random words in title case."""
        count = self.rng.randint(1, most_words)
        return " ".join(self._words.words(count, part_of_speech="noun" if self.language == "en" else None)).title()

    def sentence(self) -> str:
        """Return a sentence of random words."""
        return self._words.sentence(10)

    def address(self) -> list[str]:
        """Return the lines of a postal address."""
        return [" ".join(line.split()) for line in self.faker.address().splitlines() if line.strip()]

    def make(self, kind: str) -> str:
        """Return a new value of a `kind` that the vocabulary names, such as `date` or `id`."""
        rng, faker = self.rng, self.faker
        makers: dict[str, Callable[[], str]] = {
            "city": faker.city,
            "company": lambda: rng.choice([faker.company(), f"{self.phrase(2)} {rng.choice(_LEGAL_FORMS)}"]),
            "count": lambda: str(int(10 ** rng.uniform(0, 3))),
            "date": self._date,
            "email": faker.email,
            "iban": faker.iban,
            "id": lambda: faker.bothify(rng.choice(_IDENTIFIERS), string.ascii_uppercase),
            "measure": lambda: f"{rng.randint(1, 999) / 10:g} {rng.choice(['mm', 'kg', 'mg', 'lbs', 'ml'])}",
            "money": lambda: self.amount(self.price(5), rng.random() < 0.7),
            "name": faker.name,
            "percent": lambda: f"{rng.randint(1, 999) / 10:g}%",
            "phone": lambda: faker.numerify(rng.choice(_PHONES)),
            "phrase": self.phrase,
            "street": faker.street_address,
            "time": lambda: f"{rng.randint(1, 23)}:{rng.randrange(60):02}",
            "topic": lambda: f"{self.phrase(1)} {self.phrase(1)}".lower(),
            "vat": lambda: self.locale[-2:] + faker.numerify("#########"),
            "year": lambda: str(rng.randint(1950, 2030)),
        }
        return " ".join(makers[kind]().split())

    def _date(self) -> str:
        day = self._first_day + datetime.timedelta(self.rng.randrange(400))
        return format_date(day, self._date_format, self.locale)
