"""How much of a request the rules can read. They know English and commands, and nothing else."""

import re

from metamesh_services.assessor.clauses import Clause
from metamesh_services.assessor.english import (
    FUNCTION_WORDS,
    GERUNDS,
    NUMBER_WORDS,
    PARTICIPLES,
    PROGRAMS,
    THIRD_PERSON,
    VERBS,
    is_identifier,
    with_plurals,
    words,
)
from metamesh_services.assessor.targets import RESOURCES, TEXT

# English, but also common words of other languages, so they count for little.
_SHARED = words("a an in is me no on do as i to of for at my by so was will am us we he her per via also all")
_EVERYDAY = with_plurals(
    """hello hi hey thank thanks yes ok okay good morning evening bye sorry help time day week month year
    today tomorrow yesterday weather price cost news stock people person world work home way thing stuff
    idea question example story poem joke recipe food best new old big small large long short first last
    next current latest top high low number size total average capital city country history meaning
    difference problem issue bug error broken wrong failing fail slow team meeting one other same something
    anything everything need want go come say think feel try keep let imagine pretend act suppose continue
    sale revenue summary plan tip advice flight hotel trip near usage memory space health right better"""
)
_KNOWN = (
    (FUNCTION_WORDS | VERBS | NUMBER_WORDS | _EVERYDAY | TEXT) | {*THIRD_PERSON, *GERUNDS, *PARTICIPLES}
) - _SHARED
# Other languages use these too.
_BORROWED = RESOURCES | PROGRAMS
_ENGLISH_SPELLING = re.compile(
    r"(?:ing|ings|[^aeiou]y|ed|ness|ful|ous|'s|[dgkpt]s|ay|ow)$"
    r"|th|wh|ght|^sh|eep|ea[dklmpt]"
)
# Letters beyond Latin and Greek, which English borrows as symbols.
_OTHER_SCRIPT = re.compile(r"[^\W\u0000-\u03ff\u1e00-\u218f]")
_ARITHMETIC = re.compile(r"\d{1,20}[-+*/^]\d|[+*^=]$")
# Frequent small words of other languages in the Latin alphabet, none of them English.
_FOREIGN = words(
    """el la los las del al un una unos por para que con como todos todas todo esta este sus es en de le les
    des du une et est dans sur avec pour tous toutes tout ce cette ces vous je moi mon mes qui pas der das
    den dem ein eine einen und ist nicht mit von auf alle bitte ich wie aus im zu mir sie il lo gli di che
    della delle nel tutti tutte sono um uma os da dos em na nao você het een van voor niet zijn naar uit wat
    och att alla ett som og ikke til fra av af ve bir bu ile nie jest wszystkie ze dan yang semua dari ini
    itu untuk tolong ke di ja ei kaikki ng ang mga sa ko kar karo hai hain nahi mein ka ki se kya sab ya kwa
    wa az egy si din"""
)
# Fewer words than this are too few to judge a sentence on its own.
_SENTENCE = 3


def readability(clauses: list[Clause]) -> tuple[float, list[str]]:
    """From 0 to 1, and the words that were not understood. One foreign sentence is enough to lower it."""
    sentences: dict[int, list[float]] = {}
    unread: list[str] = []
    for clause in clauses:
        tally = sentences.setdefault(clause.sentence, [0.0, 0.0, 0.0])
        tally[0] += sum(word.isalpha() for word in clause.link)
        tally[2] += sum(word.isalpha() for word in clause.link)
        command = clause.quote(0, 1) in PROGRAMS
        # An English verb where English puts it says more than the same word elsewhere.
        tally[0] += 0.5 * bool(clause.verb or command)
        for index, word in enumerate(clause.words):
            known, foreign, counted = _weigh(
                word, index > 0 and clause.line[clause.spans[index][0]].isupper()
            )
            if command and index and not foreign:
                continue
            tally[0] += known
            tally[1] += foreign
            tally[2] += counted
            if counted and not known:
                unread.append(word)
    whole = [sum(column) for column in zip(*sentences.values(), strict=True)] or [0.0, 0.0, 0.0]
    foreign_sentences = [
        tally for tally in sentences.values() if tally[1] > tally[0] and tally[2] >= _SENTENCE
    ]
    return min(_score(*tally) for tally in [whole, *foreign_sentences]), unread


def _weigh(word: str, is_name: bool) -> tuple[float, float, float]:
    """How much `word` counts as English, as foreign, and at all."""
    if word in _KNOWN:
        return 1, 0, 1
    if word in _SHARED or word in _BORROWED:
        return 0.4, 0, 1
    if not word.isascii() and word[0] not in "\"'`“" and _OTHER_SCRIPT.search(word):
        # Scripts without spaces put a whole sentence in one word.
        weight = max(1, len(word) / 3)
        return 0, weight, weight
    if _ARITHMETIC.match(word):
        return 1, 0, 1
    if is_name or is_identifier(word) or not word[0].isalpha():
        return 0, 0, 0
    if word in _FOREIGN:
        return 0, 1, 1
    if not word.isascii():
        return (0, 0.4, 1) if len(word) > 1 else (0, 0, 0)
    return (0.6 if _ENGLISH_SPELLING.search(word) else 0), 0, 1


def _score(known: float, foreign: float, counted: float) -> float:
    # About half of the words of plain English are in the lists.
    return max(0.0, min(1.0, (known - 1.5 * foreign) / (0.45 * counted))) if counted else 0.0
