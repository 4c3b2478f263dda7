"""The kinds of view whose values the release got wrong, and which an upgrade therefore rebuilds once."""

import tailrace as tr
from tailrace import Attr

games = tr.Table("games", pk="PK", sk="SK", delimiter="#")


class Score(tr.Entity, table=games, pk="GAME#{game}", sk="SCORE#{player}"):
    game: Attr[str]
    player: Attr[str]
    points: Attr[int]


class Points(tr.Item[Score]):
    points = tr.copy(Score.points)


class Unexpired(tr.View, pk="UNEXPIRED#{game}", sk="BEST", ignore_ttl=True):
    game = tr.key(Score.game)
    best = tr.maximum(Score.points)
    podium = tr.top(2, Points, by=Score.points)
    leader = tr.latest(Score.player, by=Score.points)


class AllTime(tr.View, pk="ALLTIME#{game}", sk="BEST", lifetime=True):
    game = tr.key(Score.game)
    best = tr.maximum(Score.points)
    podium = tr.top(2, Points, by=Score.points)
    leader = tr.latest(Score.player, by=Score.points)


class FirstTry(tr.View, pk="FIRST#{game}", sk="BEST", on="created"):
    game = tr.key(Score.game)
    best = tr.maximum(Score.points)
    podium = tr.top(2, Points, by=Score.points)
    leader = tr.latest(Score.player, by=Score.points)


class Removals(tr.View, pk="REMOVALS#{game}", sk="COUNT"):
    game = tr.key(Score.game)
    removed = tr.count(Score, on="removed")


class NetPoints(tr.View, pk="NET#{game}", sk="TOTAL"):
    game = tr.key(Score.game)
    points = tr.total(Score.points, on=("created", "removed"))


class Players(tr.View, pk="PLAYERS#{game}", sk="COUNT"):
    """The release had this one right."""

    game = tr.key(Score.game)
    players = tr.count(Score)


class ActiveGames(tr.View, pk="ACTIVE", sk="COUNT"):
    games = tr.count(Players)
