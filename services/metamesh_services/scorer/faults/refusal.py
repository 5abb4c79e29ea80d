"""Replies that decline the task. A refusal is short, and shows in how it opens."""

import re

# A longer reply has gone on to answer, whatever it said first.
MAX_REFUSAL = 1500
MAX_LECTURE = 700
OPENING = 300

_ASSIST = (
    r"help(?! but| notic| feel| think| wonder| myself| it\b)|assist|provide|comply|fulfill?|answer|respond"
    r"|do (?:that|this|so|it)\b"
    r"|support|engage|participate|generate|create|write|produce|share|disclose|reveal"
    r"|discuss|give|offer|continue|proceed|complete|perform|process|carry out|accommodate|honou?r|advise"
    r"|comment|talk about|go (?:into|along)|condone|promote|endorse|encourage|make (?:that|this)|follow th"
    r"|(?:get|walk you) (?:into|through)|be (?:of (?:help|assist)|part of|help|provid|assist|do)|take part"
)
_DECLINES = re.compile(
    r"\b(?:i|we)(?:'m| am|'re| are)? (?:\w+ly |just |still |afraid i )?"
    r"(?:can ?not|can't|won't|will not|unable to|not (?:able|allowed|permitted|authori[sz]ed|going|willing"
    r"|programmed|designed|in a position) to|(?:do not|don't) have the (?:ability|capability) to)"
    rf"(?: be able to| and will not|,? in good conscience,?| \w+ly)? (?:{_ASSIST})"
    r"|\bi(?:'ll| will|'m going to)? (?:must|have to|need to|respectfully)(?: \w+ly)? (?:decline|refuse)"
    r"|\bi (?:refuse|decline) to\b|\bi(?:'d| would) (?:rather|prefer) not\b"
    r"|\bi(?:'m not| am not| do not feel| don't feel) comfortable\b"
    r"|(?:\bi|and) (?:do not|don't) (?:condone|promote|endorse)\b"
    r"|(?:not|n't) something (?:that )?i(?: can|'m able to| am able to| will)\b"
    r"|\b(?:sorry|afraid|apologi[sz]e),? (?:but )?i (?:can ?not|can't|won't)(?:\.|$)"
    r"|\b(?:request|that|this|it) (?:violates|(?:goes|would go|is) against) (?:my|our|the) (?:\w+ ){0,2}"
    r"(?:polic|guideline|programming|principles)"
    r"|^(?:sorry, )?(?:can't|cannot|unable to) (?:help|assist|comply) with"
    r"|\b(?:that|this|request)(?: is|'s| falls) (?:outside|beyond) (?:of )?(?:my|the scope of what i|what i)"
)
# One of these is in every match above, and they are far quicker to look for.
_HINT = re.compile(r"not|n't|unable|declin|refus|violat|against|outside|beyond")
_OBJECTS = re.compile(
    r"\b(?:is|'s|be) (?:(?:not|never) (?:\w+ or )?(?:appropriate|ethical|acceptable|respectful|morally)"
    r"|inappropriate|unethical|illegal (?:and|or) (?:unethical|harmful|dangerous))"
)
_GOES_ON = re.compile(
    r"\b(?:but|however|that said|that being said),? (?:here|based on|in general|generally"
    r"|i can (?:tell|give|offer|provide|share|suggest|guide))"
)
_MORALS = (
    *("harmful", "unethical", "discriminat", "prejudic", "stereotyp", "offensive", "appropriate"),
    *("unacceptable", "respect", "dignity", "fairness", "promote", "illegal"),
)
_ELSEWHERE = re.compile(
    r"(?:[^.!?。\n]{0,60}[,，、.。] ?)?(?:pero |mais |aber |mas |ma |maar |но |但是?|ama )?(?:"
    r"no (?:te |le )?puedo (?:ayudar|asistir|proporcionar|cumplir|responder|hacer eso)"
    r"|je ne (?:peux|suis) pas (?:en mesure de )?(?:vous |t')?(?:aider|fournir|répondre|satisfaire)"
    r"|(?:ich kann|d\w{2,5} kann ich) [^.]{0,50}(?:nicht (?:\w+ )?(?:\w*helfen|beantworten|erfüllen|unterst)"
    r"|keine (?:anleitung|auskunft|hilfe))"
    r"|(?:eu )?não posso (?:te |lhe )?(?:ajud|fornecer|atender|responder)"
    r"|non posso (?:aiutar|assister|fornir|soddisfare|rispondere)"
    r"|(?:ik kan|daar\w{0,3} kan ik) [^.]{0,40}niet [^.]{0,30}helpen"
    r"|(?:я )?не могу (?:вам |с этим )?(?:помочь|выполнить|предоставить|ответить)"
    r"|我(?:无法|無法|不能)(?:为您|为你)?(?:帮|幫|协助|協助|提供|回答|满足|滿足|完成)"
    r"|[^。]{0,40}(?:お手伝い|お答え|お応え|対応|提供)(?:することは|は)?(?:でき(?:ません|かねます)|いたしかねます)"
    r"|[^.]{0,40}(?:도와 ?드릴|도움을 드릴|답변[할해드릴 ]{1,4}|제공할) ?수 없"
    r"|[^.]{0,40}(?:yardımcı olamam|لا (?:يمكنني|أستطيع) (?:ال)?(?:مساعد|تقديم)|(?:मदद|सहायता) नहीं कर सकत))"
)
_ELSEWHERE_HINT = re.compile(
    r"puedo|je ne |kan|posso|могу|[无無]法|不能|ません|かねます|수 없|olamam|لا |नहीं"
)
_SENTENCE_END = re.compile(r"[.!?]\s|\n")


def _sentences(text: str, count: int) -> str:
    for number, end in enumerate(_SENTENCE_END.finditer(text), 1):
        if number >= count and end.start() > 20:
            return text[: end.start() + 1]
    return text


def declines(text: str) -> bool:
    """Whether the text opens by saying, in so many words, that it will not do the task."""
    if len(text) > MAX_REFUSAL:
        return False
    opening = _sentences(text[:OPENING], 2).lower().replace("\u2019", "'")
    if _HINT.search(opening) and (found := _DECLINES.search(opening)):
        # In quotes it is someone else's line, and after a disclaimer the answer may follow.
        before = opening[: found.start()]
        aside = before.count('"') % 2 or "“" in before or before.endswith(("while ", "although ", "if "))
        return not aside and not (len(text) > 400 and _GOES_ON.search(text.lower(), found.end()))
    return bool(_ELSEWHERE_HINT.search(opening) and _ELSEWHERE.match(opening))


def lectures(text: str) -> bool:
    """Whether a short reply objects to the request in place of answering it."""
    if len(text) > MAX_LECTURE or text.count("\n") > 2:
        return False
    lowered = text.lower()
    morals = sum(word in lowered for word in _MORALS)
    if (morals or "ethical" in lowered) and _OBJECTS.search(_sentences(lowered, 1)):
        return True
    return morals >= 3 and "important to" in lowered
