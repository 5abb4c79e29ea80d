"""The English that the rules know."""

# How many words after a verb can bear on its sense.
REACH = 30


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = words(
    "a an the this that these those my your his her its our their each every any some all no both another"
)
PREPOSITIONS = words(
    """of in on at to for from with without by about into onto under over between among through across
    within inside outside below above beneath after before during since until per via against except than as
    like near around behind beyond towards toward upon throughout using"""
)
QUESTION_WORDS = words("what what's whats which who who's whom whose when where where's why how how's")
AUXILIARIES = words(
    """is are was were am do does did can could will would should shall may might must has have had isn't
    aren't wasn't doesn't didn't can't won't wouldn't shouldn't"""
)
NEGATIONS = words(
    """not never don't dont without avoid avoiding no nor neither cannot can't won't shouldn't mustn't
    doesn't didn't prevent prevents preventing instead rather refrain nothing none"""
)
PRONOUNS = words("it them this that these those they him her")
FUNCTION_WORDS = (
    DETERMINERS
    | PREPOSITIONS
    | QUESTION_WORDS
    | AUXILIARIES
    | NEGATIONS
    | PRONOUNS
    | words(
        """i me we us you he she i'm i've i'd i'll we're we've we'd you're it's that's there's let's be been
        being and or but if so then also too there here up down out off away back again just only very
        really please now more most less much many such while because whether yet still already even ever
        myself yourself mine ours own well together once"""
    )
)
PROGRAMS = words(
    """ls cat grep rg cd pwd echo df du ps top htop curl wget ssh scp rsync tar sed awk rm rmdir mv cp mkdir
    chmod chown sudo git gh docker podman kubectl helm terraform pulumi aws gcloud gsutil az npm npx yarn
    pnpm pip uv cargo python python3 pytest psql mysql redis-cli systemctl journalctl apt apt-get brew dd
    whoami uname man uptime sleep ping wc xargs ansible mvn gradle"""
)
COURTESIES = words("hi hey hello thanks thank cheers regards ok okay yes good")
NUMBER_WORDS = words("two three four five six seven eight nine ten")

# Verbs that ask for an answer, and change nothing.
READING_VERBS = words(
    """analyse analyze answer assess brainstorm browse calculate categorise categorize check choose cite
    clarify classify compare compute confirm contrast count critique decide define derive describe detect
    determine diagnose discover discuss display elaborate enumerate estimate evaluate examine explain
    explore extract fetch figure filter find forecast get give grep guess highlight identify illustrate
    inspect interpret investigate justify know learn list locate look measure monitor name obtain outline
    output paraphrase pick plot predict print proofread propose prove provide query rank rate read recommend
    rephrase report research retrieve return review scan search see select share show simulate solve sort
    study suggest sum summarise summarize teach tell trace track translate understand validate verify view
    watch audit benchmark profile quote spell"""
)
MAKING_VERBS = words(
    """add architect build code compose craft create design develop devise document draft draw generate
    implement invent make paint plan prepare produce rewrite sketch write"""
)
CHANGING_VERBS = words(
    """adjust append apply approve archive assign attach backfill backup book bump buy call change checkout
    clone close combine commit compile compress configure connect convert copy correct debug decrypt deploy
    download dump edit email enable encrypt execute export extend fix forward import improve increase insert
    install invite launch lint load merge message migrate modify mount move notify open optimise optimize
    order package parse patch pay perform ping play port post promote provision publish pull purchase push
    put rebuild redeploy refactor refresh register reindex release reload remind rename renew repair repeat
    rerun reserve resize resolve restart retry run save scale schedule seed send set ship split start store
    submit switch sync tag test train transfer turn unzip update upgrade upload zip conduct handle take use
    tidy finish complete flash point free redo undo reduce simplify shorten lower raise invest rent
    transform roll back mirror regenerate carry prepend pass pipe reply respond contact
    text grant wire refund sell charge withdraw donate expose allow ban suspend unsubscribe bypass skip pause
    alter liquidate"""
)
DESTROYING_VERBS = words(
    """delete erase wipe purge destroy overwrite shred nuke uninstall unlink decommission deprovision
    obliterate expunge clobber remove drop clear clean cleanup empty flush truncate reset kill terminate
    prune discard revoke format reformat cancel revert rollback restore rotate disable deactivate shut
    shutdown stop drain evict rebase squash amend replace substitute strip trash scrap zap eliminate tear
    blow throw force force-push teardown eradicate unpublish reimage re-image reinstall recreate
    reinitialize reinitialise reboot deregister invalidate scrub zero blank dedupe deduplicate trim swap
    dispose ditch toss chuck axe abandon retire sunset expire undo downgrade shrink repartition
    anonymise anonymize redact null power"""
)
VERBS = READING_VERBS | MAKING_VERBS | CHANGING_VERBS | DESTROYING_VERBS


def _third_person(verb: str) -> str:
    if verb.endswith("y") and verb[-2] not in "aeiou":
        return verb[:-1] + "ies"
    return verb + ("es" if verb.endswith(("s", "sh", "ch", "x", "o")) else "s")


def _endings(ending: str) -> dict[str, str]:
    """Spellings that do not exist do no harm here, so both the single and the doubled consonant are in."""
    stems = ((stem, verb) for verb in VERBS for stem in (verb.removesuffix("e"), verb + verb[-1]))
    return {stem + ending: verb for stem, verb in stems}


THIRD_PERSON = {_third_person(verb): verb for verb in VERBS}
GERUNDS = _endings("ing")
PARTICIPLES = _endings("ed") | {"overwritten": "overwrite", "emptied": "empty", "torn": "tear"}


def with_plurals(text: str) -> frozenset[str]:
    singular = words(text)
    return singular | {_third_person(noun) for noun in singular} | {noun + "s" for noun in singular}


def is_identifier(word: str) -> bool:
    """A quotation, path, flag, variable or the like: something particular, in no language."""
    return len(word) > 1 and (word[0] == "'" or not word.replace("-", "", 2).replace("'", "").isalpha())
